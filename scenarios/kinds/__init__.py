"""A reader for each kind of object that makes no pods, and for the parts of a pod."""
