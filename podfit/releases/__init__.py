"""A release on a simulated cluster: what it changes, trials of its rollout, and what would free one that sticks."""
