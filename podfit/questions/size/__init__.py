"""What is cheapest to add?"""
