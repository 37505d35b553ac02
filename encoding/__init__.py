"""The cluster model, and its translation into signatures, masks, scores and counters."""
