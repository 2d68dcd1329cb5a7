"""Read-only inspection of a set-up and a cluster, for `check`, `runs` and the dry run."""
