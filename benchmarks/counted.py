"""`cranker run` for the soak, with two differences.

It logs its number of asyncio tasks, which nothing outside the process can see. And its websocket
back-off does not grow, so that weeks of reconnects fit into a minute or two.
"""

import asyncio
from typing import Any
from unittest.mock import patch

import structlog

from cranker import service
from cranker.chain.pubsub import subscriptions as pubsub
from cranker.cli import main

_serve = service.serve


async def _count_tasks() -> None:
    while True:
        structlog.get_logger().info("tasks_counted", tasks=len(asyncio.all_tasks()))
        await asyncio.sleep(0.5)


async def _serve_and_count(*arguments: Any, **options: Any) -> None:
    counter = asyncio.create_task(_count_tasks())
    try:
        await _serve(*arguments, **options)
    finally:
        counter.cancel()


if __name__ == "__main__":
    with (
        patch.object(service, "serve", _serve_and_count),
        patch.object(pubsub, "_LONGEST_BACKOFF_S", 0.25),
    ):
        main()
