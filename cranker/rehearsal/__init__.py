"""What a run's next turns need: by rehearsal in worker processes, or else by probing the node."""
