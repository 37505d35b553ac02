"""Can these nodes be replaced, one wave at a time?"""
