"""The queues in front of the scheduler over time: Kueue's quotas, and the limits of Volcano and KAI."""
