"""Small text files, as editors and shells really save them."""

import json
import logging
from pathlib import Path

logging.getLogger("bs4.dammit").disabled = True  # it warns of what we report as an error


class UnreadableFile(Exception):
    """A file cannot be read. The message quotes neither its name nor its content."""


def read_small_text(path: Path, max_bytes: int) -> str:
    """UTF-8, UTF-16 or Windows' code page, with or without a BOM; line ends become LF."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableFile(f"cannot be read ({(error.strerror or 'error').lower()})") from None
    if len(raw) > max_bytes:
        raise UnreadableFile(f"is larger than the limit of {max_bytes} bytes")
    text = raw.decode() if raw.isascii() and b"\0" not in raw else _decoded(raw)
    # Joining files leaves a BOM in the middle, and some DOS tools end one with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _decoded(raw: bytes) -> str:
    from bs4.dammit import UnicodeDammit  # slow to import, and most files are ASCII

    # Statistical detectors misread some files of a few lines, which would hide a loss limit.
    encodings = [json.detect_encoding(raw), "cp1252"]
    decoded = UnicodeDammit(raw, encodings)
    text = decoded.unicode_markup or ""
    exact = decoded.original_encoding in encodings and not decoded.contains_replacement_characters
    if "\0" in text or (text and not exact):
        raise UnreadableFile("is not text")
    return text
