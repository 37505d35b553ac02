"""Many scenarios at once: planning the runs, carrying them out, and the folder of results."""
