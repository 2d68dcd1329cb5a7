"""Which runs exist, and where each stands."""
