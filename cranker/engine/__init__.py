"""Every decision, as a function of events and a given time."""
