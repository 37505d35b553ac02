"""Why pods are left out, and what would let them in."""
