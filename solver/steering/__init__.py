"""Node pools with patches that hold each workload to its own."""
