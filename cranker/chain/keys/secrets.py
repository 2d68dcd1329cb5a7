"""Keeps keys, and the parts of URLs that may hold one, out of everything that we print."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from solders.keypair import Keypair

HIDDEN = "[hidden]"

# Anything shorter, such as the "v2" of a path, would match ordinary text.
_SHORTEST_SECRET = 6
_SHORTEST_HOST_TOKEN = 20

_URL = re.compile(r"(?i)(https?|wss?)://(?:[^\s/?#]*@)?([\w.:\[\]-]*)([^\s\"<>]*)")
_BYTE_ARRAY = re.compile(r"\[\s*(?:\d{1,3}\s*,\s*){31,}\d{0,3}\s*\]?")
_URL_DELIMITERS = re.compile(r"[/&;:]")

_known: tuple[str, ...] = ()  # longest first, so that no secret is left half hidden


def hide(*secrets: str) -> None:
    """From now on, `scrub` removes these wherever they appear."""
    global _known
    wanted = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
    _known = tuple(sorted(wanted.union(_known), key=len, reverse=True))


def hide_url(url: str) -> None:
    """Hide the user, path and query, also where a node or a library quotes a piece of them."""
    parts = urlsplit(url)
    user = parts.netloc.rpartition("@")[0]
    values = [pair.split("=", 1)[-1] for pair in parts.query.split("&")]
    pieces = [*_URL_DELIMITERS.split(f"{user}/{parts.path}"), *values]
    # A lone short word, such as the "solana" of a path, is also a word of our own messages.
    tokens = [piece for piece in pieces if not (piece.isalpha() and len(piece) < 12)]
    secrets = [user, parts.password or "", parts.path, parts.query, parts.fragment, *tokens]
    basic_auth = base64.b64encode(unquote(user if ":" in user else f"{user}:").encode()).decode()
    hide(*secrets, *map(unquote, secrets), basic_auth if user else "")


def hide_keypair(keypair: Keypair) -> None:
    seed = bytes(keypair)[:32]
    hide(
        str(keypair),
        seed.hex(),
        repr(seed)[2:-1],
        base64.b64encode(seed[:30]).decode(),  # a prefix of both the seed's and the pair's
    )


def scrub(text: str) -> str:
    """The text without known secrets, arrays of key length, or more of a URL than its host."""
    if "://" in text:
        text = _URL.sub(_origin_only, text)
    for secret in _known:
        text = text.replace(secret, HIDDEN)
    return _BYTE_ARRAY.sub(HIDDEN, text) if "[" in text else text


def _origin_only(url: re.Match[str]) -> str:
    scheme, host, rest = url.groups()
    return f"{scheme}://{host}" + (rest if not rest.strip("/.,;)'") else f"/{HIDDEN}")


def endpoint_label(url: str) -> str:
    """A name for logs and metrics: the host and port, less any part that looks like a token."""
    host = urlsplit(url).netloc.rpartition("@")[2].lower()
    return ".".join(part if len(part) < _SHORTEST_HOST_TOKEN else "*" for part in host.split("."))


def endpoint_labels(urls: Sequence[str]) -> list[str]:
    """One distinct label for each URL: those on one host carry their place in the list."""
    labels = [endpoint_label(url) for url in urls]
    return [
        label if labels.count(label) == 1 else f"{label}#{place}"
        for place, label in enumerate(labels, start=1)
    ]
