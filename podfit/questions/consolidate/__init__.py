"""Which nodes can go, or be replaced, and by which moves?"""
