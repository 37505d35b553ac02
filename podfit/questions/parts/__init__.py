"""What the questions are built from."""
