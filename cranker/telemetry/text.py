"""Escapes control characters in untrusted text."""


def inert(text: str) -> str:
    """One line that a terminal only prints: controls and invisible marks become escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
