"""The job that plans one run, its two ways of doing so, and what jobs share."""
