"""From controllers and operators to the pods that they want."""
