"""How much input podfit takes. Past a limit it refuses at once."""

MAX_FILE_BYTES = 4 * 2**30
MAX_DEPTH = 200
"""Levels of nesting in one document."""
MAX_ALIASED_BYTES = 128 * 2**20
"""What the aliases of one YAML file may expand to."""
MAX_REPLICAS = 2_000_000
"""Pods of one workload."""
MAX_PODS = 5_000_000
MAX_NODES = 500_000
MAX_AMOUNT = 2**63 - 1
"""Of one resource, in its own unit, as in Kubernetes."""
