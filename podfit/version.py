"""The version, in a module of its own so that reading it imports nothing else of podfit."""

VERSION = "0.2.0"
