"""The daemon: its parts, their supervision, and what an operator can ask of it while it runs."""

from cranker.service.lifecycle import serve

__all__ = ["serve"]
