"""Arrays in, plan and bound out."""
