"""Scripts for working on podfit."""
