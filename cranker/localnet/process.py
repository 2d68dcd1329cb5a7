"""The cluster's process. It lives until the handle lets go of it, or its parent dies."""

import asyncio
import gc
import os
import socket
import sys
import traceback
from typing import Any

import uvloop

from cranker.localnet import channel
from cranker.localnet.cluster import Cluster
from cranker.localnet.control import Control

_PARENT_CHECK_S = 0.5


async def _serve(control_socket: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=control_socket)
    settings = await channel.read(reader)
    if settings is None:
        return
    cluster = Cluster(*settings)
    control = Control(cluster)
    # Sweeping the whole history for cycles would take longer than a slot.
    gc.freeze()
    gc.set_threshold(20_000, 10, 1_000)

    async def obey(number: int, method: str, arguments: tuple[Any, ...]) -> None:
        try:
            channel.write(writer, (number, await getattr(control, method)(*arguments), None))
        except Exception as error:  # raised again in the caller
            channel.write(writer, (number, None, error))

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(cluster.run())
        tasks.create_task(_watch_parent())
        while request := await channel.read(reader):
            tasks.create_task(obey(*request))
        os._exit(0)


async def _watch_parent() -> None:
    """The socket alone is not enough: a fork of the parent would keep it open."""
    parent = os.getppid()
    while os.getppid() == parent:  # noqa: ASYNC110
        await asyncio.sleep(_PARENT_CHECK_S)
    os._exit(0)


async def _main() -> None:
    # Nothing here outlives the process, so it exits without unwinding its servers.
    try:
        await _serve(socket.socket(fileno=int(sys.argv[1])))
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    uvloop.run(_main())
