"""Small text files, as editors and shells really save them."""

import json
import re
from pathlib import Path

REPLACED = "\ufffd"  # stands for bytes that are not valid in the file's encoding
UNREADABLE_CHARACTER = "holds a character that cannot be read; save the file as UTF-8"


class UnreadableFile(Exception):
    """A file cannot be read. The message quotes neither its name nor its content."""


def read_small_text(path: Path, max_bytes: int) -> str:
    """UTF-8 or UTF-16; line ends become LF. A value that holds REPLACED must be refused."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UnreadableFile(f"cannot be read ({(error.strerror or 'error').lower()})") from None
    if len(raw) > max_bytes:
        raise UnreadableFile(f"is larger than the limit of {max_bytes} bytes")
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    if "\0" in text:
        raise UnreadableFile("is not text")
    # In UTF-16, a line that was appended as ASCII would pass for Chinese.
    if b"\0" in raw and re.search(rb"\w{8}\s*=", raw):
        raise UnreadableFile("is partly UTF-16 and partly not")
    # Joining files leaves a BOM in the middle, and some DOS tools end one with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
