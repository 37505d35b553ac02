"""Logs of jobs, as they are published or exported, and the pods that run each job."""
