"""Messages between the handle and the cluster's process, over a socket pair that only they hold."""

import asyncio
import pickle
from typing import Any

_LENGTH_BYTES = 4


def write(writer: asyncio.StreamWriter, message: Any) -> None:
    body = pickle.dumps(message)
    writer.write(len(body).to_bytes(_LENGTH_BYTES, "little") + body)


async def read(reader: asyncio.StreamReader) -> Any:
    """None once the other side has gone."""
    try:
        length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES), "little")
        return pickle.loads(await reader.readexactly(length))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
