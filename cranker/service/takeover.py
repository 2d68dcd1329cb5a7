"""Carries out what `standby` decides: steers the engine, and watches the other at little cost."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

import structlog
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.model.events import Audited, Event
from cranker.model.reasons import Reason

if TYPE_CHECKING:
    from cranker.service.parts import Parts

log = structlog.get_logger()

# Of the call budget, what a standby's books leave unspent. They use more before a takeover,
# since the loss limits need the other's last transactions.
_KEPT_SHARE, _KEPT_AT_TAKEOVER_SHARE = 0.75, 0.6


async def watch_for_undone_work(parts: "Parts", payers: Sequence[Pubkey]) -> None:
    standby, balances = parts.standby, None
    while True:
        await asyncio.sleep(standby.look_interval_s)
        waiting = standby.standing_by and bool(parts.snapshot().runs.get(Reason.STANDBY))
        before, balances = balances, await _balances(parts.node, payers) if waiting else None
        standby.see_work(waiting, parts.driver.now(), balances_moved=balances != before)
        if standby.work_is_undone:
            parts.reconciler.hurry()


async def _balances(node: Node, payers: Sequence[Pubkey]) -> list[int] | None:
    try:
        read = await node.accounts(payers, length=0)
    except ChainError:
        return None
    return [account.lamports if account else 0 for account in read.value]


def may_catch_up(parts: "Parts") -> bool:
    standby = parts.standby
    share = _KEPT_AT_TAKEOVER_SHARE if standby.work_is_undone else _KEPT_SHARE
    budget_calls = parts.settings.call_budget_per_hour
    return not standby.standing_by or parts.budget.left_calls > share * budget_calls


def caught_up_some(parts: "Parts") -> None:
    """A standby's limits can wait, and each of its audits opens another gap."""
    if not parts.standby.standing_by:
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
