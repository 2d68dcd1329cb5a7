"""How the daemon and the client both judge what a node says. No I/O."""
