"""A Kubernetes capacity planner: plans that kube-scheduler accepts, with proved bounds."""
