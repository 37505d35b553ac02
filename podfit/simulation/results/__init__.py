"""What a simulation records, and the tables and the answer that are made of it."""
