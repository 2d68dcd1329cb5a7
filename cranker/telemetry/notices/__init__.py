"""Telling the operator: notices through apprise, and a heartbeat."""
