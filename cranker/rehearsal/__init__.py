"""Plans a run's next turns, by rehearsal in worker processes or else by probing the node."""
