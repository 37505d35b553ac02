"""The simulated scheduler: its cycles, its attempts and its preemptions."""
