"""What webhooks and optional plugins add to a new pod, as far as a cluster's objects and its pods show."""
