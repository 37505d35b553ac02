"""Replacing nodes one wave at a time: what blocks it, the waves, their trials and their bounds."""
