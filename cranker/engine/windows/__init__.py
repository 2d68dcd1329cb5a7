"""The leaders' windows: the forecast, the rule for who is given what, and the record."""
