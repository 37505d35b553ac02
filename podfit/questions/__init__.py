"""One module for each question that podfit answers."""
