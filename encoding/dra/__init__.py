"""Dynamic resource allocation: the devices that drivers publish, and the claims by which pods get them."""
