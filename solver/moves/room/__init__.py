"""The searches of `make-room`: the least disruption that admits pending pods, and its steps."""
