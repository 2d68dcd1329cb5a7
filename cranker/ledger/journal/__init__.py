"""What the daemon records as it works, and recovers at a start."""
