"""Long queues: which waiting pods have room, found for all at once, so that only those are tried."""
