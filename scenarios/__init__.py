"""Files in, model out."""
