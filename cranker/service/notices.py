"""Watches the daemon for what its operator is to be told, and keeps up the heartbeat."""

import asyncio
from socket import gethostname

import structlog

from cranker.ledger.retention.rollup import DAY_S
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.reasons import MEANING, Reason
from cranker.service.parts import Parts
from cranker.service.status import first_line, theft_warning
from cranker.settings import Settings, SettingsError
from cranker.telemetry.notices import delivery
from cranker.telemetry.notices.alarms import Trouble
from cranker.telemetry.notices.announcer import Announcer
from cranker.telemetry.notices.troubles import troubles

log = structlog.get_logger()

_LOOK_S = 1.0
_HEARTBEAT_S = 60.0


async def vet_notify_urls(settings: Settings) -> None:
    """Only apprise can say whether it understands a URL. Nothing is sent."""
    faults = await asyncio.gather(*(delivery.deliver(u, "", "", {}) for u in settings.notify_urls))
    for place, fault in enumerate(faults, start=1):
        if fault == delivery.NOT_UNDERSTOOD:
            raise SettingsError(f"CRANKER_NOTIFY has a URL, number {place}, that {fault}")


async def send_notices(parts: Parts) -> None:
    if parts.settings.dry_run:  # its heartbeat would hide a dead daemon
        return
    title = f"Cranker {str(parts.wallets[0])[:8]} on {gethostname()}"
    announcer = Announcer(parts.place.folder, title, lambda: parts.settings)
    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_keep_heartbeat(parts))
            while True:
                await asyncio.sleep(_LOOK_S)
                if parts.settings.notify:
                    _look(parts, announcer)
                    await announcer.flush(tasks)
    finally:
        announcer.save()


def _look(parts: Parts, announcer: Announcer) -> None:
    snapshot = parts.snapshot()
    found = troubles(snapshot, parts.telemetry.why_unready(), parts.payers.faults)
    if warning := theft_warning(parts):
        lamports = parts.withdrawals.by_wallet(parts.driver.now()).total()
        ending = "The warning of a withdrawal has been acknowledged, or is an hour old."
        found["withdrawn"] = Trouble(warning, ending, extent=lamports)
    if shortage := parts.space.trouble:
        found["space"] = Trouble(f"Running out of space: {shortage}.", "The disk has room again.")
    if parts.standby.standing_by:
        ending = "Took over: the other daemon has left work undone, so this one is sending."
        found["standby"] = Trouble(f"Standing by: {MEANING[Reason.STANDBY]}.", ending)
    # After a start, little is known until the balances are.
    sure = len(snapshot.wallets) == len(parts.wallets)
    announcer.watch(found, sure=sure)
    if sure:
        announcer.summarise_daily(lambda: _summary(parts))


def _summary(parts: Parts) -> str:
    day = parts.profit.since(parts.driver.now() - DAY_S)
    held = sum(w.balance_lamports + w.fuse_lamports for w in parts.snapshot().wallets.values())
    before, after, total = (
        f"{lamports / LAMPORTS_PER_SOL:,.6f} SOL"
        for lamports in (day.profit_lamports, day.profit_after_calls_lamports, held)
    )
    return (
        f"Daily summary. Profit in the last 24 hours: {before}, or {after} after calls. "
        f"The wallets hold {total}. {first_line(parts)[1]}"
    )


async def _keep_heartbeat(parts: Parts) -> None:
    last_fault = None
    while True:
        await asyncio.sleep(_LOOK_S)
        settings = parts.settings
        # A standby's beats would hide the death of the daemon that it stands by for.
        silent = parts.standby.standing_by or parts.telemetry.why_unready() or theft_warning(parts)
        if settings.heartbeat_url and not silent:
            url = settings.heartbeat_url.get_secret_value()
            if (fault := await delivery.beat(url, settings.proxy_for(url))) and not last_fault:
                log.warning("heartbeat_failed", problem=f"CRANKER_HEARTBEAT_URL {fault}")
            last_fault = fault
            await asyncio.sleep(_HEARTBEAT_S - _LOOK_S)
