"""Can I lose these nodes, or any one zone or host?"""
