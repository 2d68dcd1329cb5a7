"""A node's websocket."""
