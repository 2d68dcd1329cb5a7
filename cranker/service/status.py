"""Answers `cranker status` from memory, with no call and no read of the ledger."""

import asyncio
from collections.abc import Iterator
from itertools import islice

from cranker.chain.keys.secrets import scrub
from cranker.clock import unix_time
from cranker.ledger.retention.rollup import DAY_S
from cranker.model.constants import HOUR_S
from cranker.model.reasons import MEANING, SLOWDOWN_MEANING, TURNING, Reason
from cranker.model.records import Route
from cranker.model.snapshot import RunView, Snapshot
from cranker.model.status import (
    EndpointStatus,
    LimitStatus,
    RouteStatus,
    RunStatus,
    Status,
    StatusRequest,
    WalletStatus,
)
from cranker.service.parts import Parts
from cranker.telemetry.verdict import IF_STOLEN, verdict, with_withdrawal, withdrawal_in_words

_RUNS_A_STEP = 200  # then a turn that is due may go out


def first_line(parts: Parts) -> tuple[bool, str]:
    settings = parts.settings
    ok, summary = verdict(
        parts.snapshot(),
        parts.telemetry.why_unready(),
        parts.node.endpoints,
        parts.profit.since(parts.driver.now() - HOUR_S),
        dry_run=settings.dry_run,
        sponsoring=bool(settings.policy().sponsor),
        catching_up=parts.auditor.catch_up.status.catching_up,
        misquote=parts.fee_check.trouble,
        unfit=parts.payers.faults,
        shard=settings.shard,
        little_space=parts.space.trouble,
        few_calls=parts.budget.trouble,
    )
    return with_withdrawal(ok, summary, _withdrawal(parts))


def theft_warning(parts: Parts) -> str | None:
    withdrawal = _withdrawal(parts)
    return f"{withdrawal} {IF_STOLEN}" if withdrawal else None


def _withdrawal(parts: Parts) -> str:
    withdrawals = parts.withdrawals
    return withdrawal_in_words(withdrawals.by_wallet(parts.driver.now()), withdrawals.payees)


async def status_of(parts: Parts, request: StatusRequest) -> Status:
    settings, snapshot, now = parts.settings, parts.snapshot(), parts.driver.now()
    endpoints, last_hour = parts.node.endpoints, parts.profit.since(now - HOUR_S)
    ok, summary = first_line(parts)
    meanings = {_name(r): MEANING[r] if r else "it is being turned" for r in snapshot.runs}
    slowdowns = {run.slowdown for run in snapshot.active if run.slowdown}
    return Status(
        ok=ok,
        summary=scrub(summary),
        warning=theft_warning(parts),
        clients=parts.telemetry.clients.last_hour(unix_time()),
        paused=parts.engine.paused,
        dry_run=settings.dry_run,
        halt=snapshot.halt,
        last_hour=last_hour,
        last_day=parts.profit.since(now - DAY_S),
        in_flight=snapshot.in_flight,
        wallets=_wallets(parts, snapshot),
        limits=_limits(parts, snapshot),
        endpoints=[
            EndpointStatus(
                each.label,
                each.healthy,
                None if each.latency_s is None else round(1000 * each.latency_s),
                each.lag_slots,
                scrub(each.problem),
            )
            for each in endpoints
        ],
        websocket_live=parts.subscriptions.live,
        routes=_routes(parts, snapshot),
        rivals=parts.rivalry.rivals(now),
        rivals_since=int(parts.rivalry.since(now)),
        run_counts={_name(reason): count for reason, count in snapshot.runs.items()},
        meanings={cause.value: SLOWDOWN_MEANING[cause] for cause in slowdowns} | meanings,
        runs=await _runs(parts.engine.ranked_runs(), request.most_runs),
        history=parts.auditor.catch_up.status,
    )


def _name(reason: Reason | None) -> str:
    return reason.value if reason else TURNING


async def _runs(runs: Iterator[RunView], most: int | None) -> list[RunStatus]:
    await asyncio.sleep(0)
    rows: list[RunStatus] = []
    for run in islice(runs, most):
        address, status = str(run.run.address), _name(run.reason)
        rows.append(RunStatus(address, status, run.turns, run.reward_lamports, run.slowdown))
        if len(rows) % _RUNS_A_STEP == 0:
            await asyncio.sleep(0)
    return rows


def _wallets(parts: Parts, snapshot: Snapshot) -> list[WalletStatus]:
    return [
        WalletStatus(
            str(wallet),
            parts.payers.stranded_lamports.get(wallet, view.balance_lamports),
            view.low and wallet not in parts.payers.faults,
            view.fuses,
            view.fuse_lamports,
            parts.payers.faults.get(wallet),
        )
        if (view := snapshot.wallets.get(wallet))
        else WalletStatus(str(wallet), None, False, 0, 0)
        for wallet in parts.wallets
    ]


def _limits(parts: Parts, snapshot: Snapshot) -> list[LimitStatus]:
    settings = parts.settings
    limits = [
        ("MAX_LOSS_PER_HOUR", settings.max_loss_per_hour, snapshot.hourly_headroom_lamports),
        ("MAX_LOSS", settings.max_loss, snapshot.total_headroom_lamports),
    ]
    if budget := settings.sponsor_budget_per_hour:
        limits.append(("SPONSOR_BUDGET_PER_HOUR", budget, snapshot.sponsor_headroom_lamports))
    return [LimitStatus(f"CRANKER_{name}", limit, max(0, room)) for name, limit, room in limits]


def _routes(parts: Parts, snapshot: Snapshot) -> list[RouteStatus]:
    problem = parts.direct.problem if parts.settings.direct else parts.settings.why_not_direct
    direct = "not connected" if problem else "ready"
    states = {
        Route.DIRECT: direct if parts.settings.direct else "off",
        Route.PLAIN: "ready",
        Route.BUNDLE: "ready" if parts.settings.bundle_url else "off",
    }
    if snapshot.runs.get(None):
        states[snapshot.route] = "in use"
    reasons = {Route.DIRECT: problem} if states[Route.DIRECT] in ("off", "not connected") else {}
    return [RouteStatus(route.value, state, reasons.get(route)) for route, state in states.items()]
