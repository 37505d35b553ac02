"""Workload controllers, which keep each workload at its size while a simulation runs."""
