"""Placement as a linear model, and the two solvers that take one."""
