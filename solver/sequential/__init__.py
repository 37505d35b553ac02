"""One pod or gang at a time: the kube policy, and the other rankings."""
