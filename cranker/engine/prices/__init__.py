"""From what leaders and rivals demand to one bid, and the ladder above it."""
