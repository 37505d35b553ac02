"""The stages of each kind of search, with the share of the time that each gets."""
