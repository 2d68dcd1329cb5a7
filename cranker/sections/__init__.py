"""What the next turns need: rehearsal, probing and the weights cache."""
