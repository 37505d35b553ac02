"""Bounds from relaxations. Those from patterns are in `patterns`."""
