"""Searches in which running pods may move or be evicted."""
