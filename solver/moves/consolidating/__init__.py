"""The searches of `consolidate`: which nodes can go, and whether kube-scheduler carries that out."""
