"""What becomes of a cluster's pods when it loses nodes."""
