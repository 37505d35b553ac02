"""The event layer: the clock, the scheduling queue and its backoff, and the status of PodGroups and bindings."""
