"""Build, sign, journal, send, and follow each transaction to its end."""
