"""What pods use or should request, as other tools export it, and the what-if that takes requests from that."""
