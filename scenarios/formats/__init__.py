"""Files, frames and dicts, read into an inventory."""
