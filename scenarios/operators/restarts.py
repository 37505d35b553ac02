"""The settings of an operator's resource for which it restarts pods, although their size and rules stay the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from podfit.scenarios.formats.decoding import Document
from podfit.scenarios.inventory import Manifest
from podfit.scenarios.workloads.expansion import digest
from podfit.scenarios.workloads.template_digests import canonical, field_at, items_at

RESTART_DIGESTS = "podfit/restart-digests"
"""The annotation in which a snapshot, which leaves those settings out, keeps `restart_digests`."""
_OF_POD = "containers initContainers volumes volumeMounts securityContext serviceAccountName podMetadata"
_OF_MONITORING = f"{_OF_POD} retention logLevel logFormat externalUrl routePrefix secrets configMaps enableFeatures"
_OF_KAFKA = "config jvmOptions template authorization"
_PATHS = {
    ("monitoring.coreos.com", "Prometheus"): f"""{_OF_MONITORING} additionalArgs retentionSize walCompression query
        enableAdminAPI enableRemoteWriteReceiver enableOTLPReceiver disableCompaction thanos.objectStorageConfig""",
    ("monitoring.coreos.com", "Alertmanager"): f"{_OF_MONITORING} additionalArgs additionalPeers",
    ("postgresql.cnpg.io", "Cluster"): "env envFrom projectedVolumeTemplate postgresql.shared_preload_libraries",
    ("kafka.strimzi.io", "Kafka"): " ".join(f"kafka.{each}" for each in f"{_OF_KAFKA} listeners".split()),
    ("kafka.strimzi.io", "KafkaNodePool"): "jvmOptions template roles",
    ("kafka.strimzi.io", "KafkaConnect"): f"{_OF_KAFKA} bootstrapServers tls authentication build",
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): "http.tls secureSettings monitoring",
    ("kibana.k8s.elastic.co", "Kibana"): "config podTemplate http.tls secureSettings monitoring",
}
"""Under `spec`. What an operator reloads, such as Prometheus' scrape settings, is not among them."""
RESTARTING_KINDS = frozenset(_PATHS)
_DEFAULTS: Mapping[tuple[str, str], Any] = {
    ("Alertmanager", "retention"): "120h",
    ("Cluster", "max_worker_processes"): "32",
    ("Cluster", "max_replication_slots"): "32",
    ("Cluster", "wal_level"): "logical",
    ("Cluster", "wal_log_hints"): "on",
}
"""Those that a live resource has although its manifest lacks them."""
_READ_AT_START = frozenset(
    """shared_buffers max_connections superuser_reserved_connections reserved_connections huge_pages wal_buffers
    wal_level wal_log_hints max_wal_senders max_replication_slots max_worker_processes max_logical_replication_workers
    max_locks_per_transaction max_pred_locks_per_transaction max_prepared_transactions max_files_per_process
    autovacuum_max_workers autovacuum_freeze_max_age autovacuum_multixact_freeze_max_age track_commit_timestamp
    track_activity_query_size io_method pg_stat_statements.max""".split()  # noqa: SIM905
)
"""The parameters of PostgreSQL that take a restart."""


def restart_digests(document: Document) -> dict[str, str]:
    """By the end of the name of the workloads that each is for. It is empty for a kind that has no such settings."""
    kind = str(document.get("kind"))
    paths = _PATHS.get((str(document.get("apiVersion")).rpartition("/")[0], kind))
    if paths is None:
        return {}
    spec = document.get("spec")
    settings = {path: field_at(spec, *path.split(".")) for path in paths.split()}
    if isinstance(parameters := field_at(spec, "postgresql", "parameters"), dict):
        settings |= {name: str(parameters[name]) for name in _READ_AT_START.intersection(parameters)}
    settings = {name: value for name, value in settings.items() if value and value != _DEFAULTS.get((kind, name))}
    node_sets = {
        f"-es-{field_at(each, 'name')}": {key: field_at(each, key) for key in ("config", "podTemplate")}
        for each in items_at(spec, "nodeSets")
    }
    return {end: digest(canonical(settings | own, "")) for end, own in (node_sets or {"": {}}).items()}


def as_annotation(digests: Mapping[str, str]) -> dict[str, str]:
    return {RESTART_DIGESTS: ",".join(f"{end}={each}" for end, each in digests.items())} if digests else {}


def changed_settings(resource: Manifest) -> dict[str, str]:
    """Those of its `restart_digests` that differ from its live namesake's."""
    if resource.live or resource.replaced is None:
        return {}
    new = _digests_of(resource)
    old = _digests_of(resource.replaced)
    return {end: each for end, each in new.items() if old.get(end, each) != each}


def _digests_of(resource: Manifest) -> dict[str, str]:
    if saved := resource.metadata.annotations.get(RESTART_DIGESTS):
        return {end: each for end, _, each in (pair.rpartition("=") for pair in saved.split(","))}
    return restart_digests(resource.document())
