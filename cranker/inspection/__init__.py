"""One look at a cluster and a set-up, for `cranker check` and `runs`. Nothing here sends."""
