"""The cheapest fleet for jobs that come and go, found by replaying them."""
