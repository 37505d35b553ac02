"""Karmada: which member clusters a workload goes to."""
