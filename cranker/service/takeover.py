"""Carries out what `standby` decides: steers the engine, and asks for audits while work waits."""

import asyncio
from typing import TYPE_CHECKING

import structlog

from cranker.model.events import Audited, Event
from cranker.model.reasons import Reason

if TYPE_CHECKING:
    from cranker.service.parts import Parts

log = structlog.get_logger()


async def watch_for_undone_work(parts: "Parts") -> None:
    standby = parts.standby
    while True:
        await asyncio.sleep(standby.audit_interval_s)
        waiting = standby.standing_by and bool(parts.snapshot().runs.get(Reason.STANDBY))
        standby.see_work(waiting, parts.driver.now())
        if waiting:
            parts.reconciler.hurry()


def emit_audit(parts: "Parts", event: Event) -> None:
    """The engine must be standing by before it learns that there is money to send with."""
    if isinstance(event, Audited):
        stood_by = parts.standby.standing_by
        parts.standby.audited(event, parts.driver.now())
        if stood_by and not parts.standby.standing_by:
            parts.emit_screened(event)  # first, for its loss limits
            log.warning("taking_over", meaning="the other daemon has left work undone")
            parts.steer(paused=parts.engine.paused)
            return
        if stood_by != parts.standby.standing_by:
            parts.steer(paused=parts.engine.paused)
    parts.emit_screened(event)
