"""The engine's state at one moment, for gauges and views."""

from collections.abc import Iterator

from cranker.engine.lines.bundle import Bundle
from cranker.engine.lines.scheduler import Scheduler
from cranker.engine.money.purse import Purse
from cranker.engine.runs.known import Runs
from cranker.engine.runs.run import Run
from cranker.engine.windows.leaders import Leaders, Pace
from cranker.model.fees import LARGEST
from cranker.model.reasons import Reason
from cranker.model.records import Route
from cranker.model.snapshot import RunView, Snapshot, WalletView


def snapshot(
    runs: Runs,
    scheduler: Scheduler,
    leaders: Leaders,
    purse: Purse,
    halt: Reason | None,
    now: float,
) -> Snapshot:
    risk, lines = purse.risk, list(scheduler.lines)
    leads = [len(r.plan.turns) for r in runs.active if r.plan.rehearsed and r.plan.end is None]
    bundled = any(isinstance(line, Bundle) for line in lines)
    pace = scheduler.pace(now) or Pace()
    wallets = {}
    for wallet, lamports in purse.wallets.balances.items():
        held = purse.fuses.of(wallet).values()
        wallets[wallet] = WalletView(lamports, wallet in purse.wallets.low, sum(held), len(held))
    return Snapshot(
        runs=runs.reasons(),
        halt=halt,
        wallets=wallets,
        in_flight=len(purse),
        at_risk_lamports=risk.own.held_lamports + risk.sponsored.held_lamports,
        hourly_headroom_lamports=risk.own.hourly_room_lamports(now),
        total_headroom_lamports=risk.own.total_room_lamports(),
        sponsor_headroom_lamports=risk.sponsored.hourly_room_lamports(now),
        plan_lead_turns=min(leads, default=None),
        slot_s=leaders.clock.slot_s,
        spacing_s=pace.spacing_s,
        depth=max((len(line.flights) for line in lines), default=0),
        price_microlamports=max(
            (line.flights[0].order.price_microlamports for line in lines if line.flights), default=0
        ),
        fee_lamports=purse.fees.last(LARGEST),
        active=tuple(_view(run, scheduler) for run in runs.active),
        route=Route.BUNDLE if bundled else leaders.leads(now)[0].routes[-1],
        copies=pace.copies,
    )


def ranked_runs(runs: Runs, scheduler: Scheduler) -> Iterator[RunView]:
    """Those being turned, then those being worked on, then the rest; the best-paying first."""
    ranked = sorted(runs, key=lambda run: run.head.turn_reward, reverse=True)
    ranked.sort(key=lambda run: 0 if run.reason is None else 1 if run.active else 2)
    yield from (_view(run, scheduler) for run in ranked)


def _view(run: Run, scheduler: Scheduler) -> RunView:
    head = run.head
    return RunView(run.key, head.turns, head.turn_reward, run.reason, scheduler.slowdown(run))
