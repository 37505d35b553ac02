"""The policies and webhooks that change nothing, and may refuse."""
