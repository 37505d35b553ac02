"""Admission by batch queues, which comes before any pod meets the scheduler."""
