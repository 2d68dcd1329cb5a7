"""The Unix socket through which commands reach a running daemon."""
