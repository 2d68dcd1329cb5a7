"""Which runs are worth turning, in what order, and their plans and back-offs."""
