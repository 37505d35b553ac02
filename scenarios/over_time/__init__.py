"""Objects that are applied and deleted over time, as in a simulation or a rollout."""
