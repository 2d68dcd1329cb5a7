"""Pluralises a noun after a count."""


def plural(count: float, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"
