"""From an assignment to a plan whose every step is checked."""
