"""Account filters, in the form that both scans and subscriptions take."""

from base64 import b64encode
from collections.abc import Sequence


def memcmp_filters(filters: Sequence[tuple[int, bytes]]) -> list[dict[str, object]]:
    return [
        {"memcmp": {"offset": offset, "bytes": b64encode(expected).decode(), "encoding": "base64"}}
        for offset, expected in filters
    ]
