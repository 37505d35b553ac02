"""A cluster on a virtual clock: its pods and nodes, its scheduler, and the report of what happened."""
