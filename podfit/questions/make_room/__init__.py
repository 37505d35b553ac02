"""What is the least disruption that admits the pending pods?"""
