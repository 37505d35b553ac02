"""A module or a folder for each question that podfit answers."""
