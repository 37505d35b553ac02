"""Time: who is tried when, and what each status says. Where a pod goes is left to the solver."""
