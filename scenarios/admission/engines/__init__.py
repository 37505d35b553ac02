"""The rules of Kyverno and Gatekeeper, which their validating webhooks enforce."""
