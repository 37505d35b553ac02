"""Operators: the workloads and disruption budgets that they make from their custom resources."""
