"""Searches that improve a plan by changing a small part of it at a time."""
