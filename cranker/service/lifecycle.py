"""Starts the daemon's tasks in order, supervises them, and stops them."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

import structlog
from solders.keypair import Keypair

from cranker.driver import Driver, Observer
from cranker.ledger.ledger import Ledger
from cranker.model.events import Stopping
from cranker.model.status import StatusRequest
from cranker.service.binding import bind
from cranker.service.notices import send_notices, vet_notify_urls
from cranker.service.parts import Parts
from cranker.service.place import place_for
from cranker.service.routing import act, observe
from cranker.service.status import status_of
from cranker.service.steering import Steering
from cranker.settings import Settings

log = structlog.get_logger()

# With the ledger's own time to close, these keep a stop within ten seconds.
_DRAIN_S = 4.0
_LAST_AUDIT_S = 1.5


async def serve(
    settings: Settings,
    wallets: Sequence[Keypair],
    stop: asyncio.Event,
    observers: Sequence[Observer] = (),
    hangup: asyncio.Event | None = None,
) -> None:
    """Turn runs until `stop` is set. If any task fails, all end: the journal makes that safe.

    Each time that `hangup` is set, the settings are read again.
    """
    await vet_notify_urls(settings)
    driver = Driver()
    async with AsyncExitStack() as stack:
        place = await stack.enter_async_context(place_for(settings))
        ledger = await stack.enter_async_context(
            Ledger(place.folder, driver.emit, clock=driver.now)
        )
        parts = Parts(settings, wallets, driver, ledger, observers, place)
        await parts.open(stack)
        try:
            await _run(parts, stop, hangup or asyncio.Event())
        except ExceptionGroup as group:
            raise _first(group) from None
    if unwritten := ledger.unwritten_bookings:
        meaning = "they stay in the journal, and the next start settles them"
        log.warning("bookings_unwritten", count=unwritten, meaning=meaning)
    log.info("stopped", unsettled=parts.snapshot().in_flight + unwritten)


async def _run(parts: Parts, stop: asyncio.Event, hangup: asyncio.Event) -> None:
    settings, bound = parts.settings, asyncio.Event()
    steering = Steering(parts)
    parts.control.add("status", StatusRequest, partial(status_of, parts))
    if settings.dry_run:
        parts.control.add("leave_port", int, parts.telemetry.leave_port)
    log.info(
        "starting",
        program=settings.program_id,
        wallets=parts.wallets,
        endpoints=[endpoint.label for endpoint in parts.node.endpoints],
        unsettled=len(parts.ledger.recovered.unsettled),
        dry_run=settings.dry_run,
    )

    async def work() -> None:
        await bind(parts.node, parts.ledger, settings.program_id, parts.telemetry.scan_failed)
        bound.set()
        await parts.work()

    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(job)
            for job in (
                parts.control.run(),
                steering.reload_at(hangup),
                steering.follow_pause_file(),
                parts.telemetry.run(settings.metrics_host, parts.place.metrics_port),
                send_notices(parts),
                work(),
                parts.driver.run(parts.engine, partial(act, parts), partial(observe, parts)),
            )
        ]
        await stop.wait()
        parts.sender.stop()
        parts.driver.emit(Stopping())
        if bound.is_set() and not settings.dry_run:
            await _book_what_resolves(parts)
        for task in tasks:
            task.cancel()
    parts.telemetry.summarise()


async def _book_what_resolves(parts: Parts) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_S):
            await parts.follower.drained()
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_AUDIT_S):
            await parts.reconciler.reconcile()


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
