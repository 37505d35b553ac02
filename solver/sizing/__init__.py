"""Searches in which nodes are bought."""
