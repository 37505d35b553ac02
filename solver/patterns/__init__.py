"""Column generation: a pattern is what one node of a class holds."""
