"""How much can all demand grow, and when does the room run out?"""
