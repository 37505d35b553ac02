"""What may be bought for a cluster, and what its own nodes cost."""
