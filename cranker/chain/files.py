"""Small text files, as editors and shells really save them."""

import codecs
from pathlib import Path


class UnreadableFile(Exception):
    """The message says why, and quotes neither the file's name nor its content."""


def read_small_text(path: Path, max_bytes: int) -> str:
    """UTF-8, UTF-16 or Windows' code page, with or without a BOM; line ends become LF."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableFile(f"cannot be read ({(error.strerror or 'error').lower()})") from None
    if len(raw) > max_bytes:
        raise UnreadableFile(f"is larger than the limit of {max_bytes} bytes")
    for encoding in _encodings(raw):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        # Joining files leaves a BOM in the middle, and some DOS tools end one with Ctrl-Z.
        text = text.replace("\ufeff", "").rstrip("\x1a")
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UnreadableFile("is not text")


def _encodings(raw: bytes) -> tuple[str, ...]:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if b"\0" in raw[:2]:
        return ("utf-16-be",) if raw[0] == 0 else ("utf-16-le",)
    return ("utf-8", "cp1252")
