"""Gauges: how things stand, read at the moment of a scrape."""

import math
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cranker.model.reasons import TURNING, Reason, Slowdown
from cranker.model.snapshot import Snapshot

# The reasons that can stop all sending. Any other gets a series only while it does.
HALTS = (
    Reason.WALLET_LOW,
    Reason.HOURLY_LOSS_LIMIT,
    Reason.TOTAL_LOSS_LIMIT,
    Reason.UNSETTLED,
    Reason.UNPAID,
    Reason.LEDGER,
    Reason.STOPPING,
)


def gauge(name: str, meaning: str, value: float | None) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, math.nan if value is None else float(value))


def gauge_by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family


class EngineGauges(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = self._snapshot()
        yield gauge_by(
            "status",
            "cranker_runs",
            "Known runs: those being turned, and the rest by the reason they are skipped.",
            {str(reason or TURNING): now.runs.get(reason, 0) for reason in (None, *Reason)},
        )
        yield gauge_by(
            "reason",
            "cranker_runs_slowed",
            "Runs that are turned well below the chain's limit, by what holds them back.",
            {cause.value: sum(run.slowdown is cause for run in now.active) for cause in Slowdown},
        )
        yield gauge_by(
            "reason",
            "cranker_halted",
            "1 for the reason that all sending has stopped, if it has.",
            {reason.value: reason is now.halt for reason in (*HALTS, now.halt) if reason},
        )
        yield gauge_by(
            "limit",
            "cranker_loss_headroom_lamports",
            "What may still be lost before each limit stops sending.",
            {
                "hourly": now.hourly_headroom_lamports,
                "total": now.total_headroom_lamports,
                "sponsor": now.sponsor_headroom_lamports,
            },
        )
        yield gauge(
            "cranker_at_risk_lamports",
            "Fees and tips held against the loss limits until an audit bears them out.",
            now.at_risk_lamports,
        )
        yield gauge(
            "cranker_transactions_in_flight",
            "Transactions signed and not yet booked.",
            now.in_flight,
        )
        yield gauge_by(
            "wallet",
            "cranker_wallet_balance_lamports",
            "Each wallet's balance.",
            {str(address): wallet.balance_lamports for address, wallet in now.wallets.items()},
        )
        yield gauge_by(
            "wallet",
            "cranker_fuse_balance_lamports",
            "What each wallet's fuses hold together, rent included.",
            {str(address): wallet.fuse_lamports for address, wallet in now.wallets.items()},
        )
        yield gauge("cranker_copies", "How many times each turn is sent, against loss.", now.copies)
        yield gauge_by(
            "wallet",
            "cranker_wallet_low",
            "1 while a wallet is left out because it cannot pay a fee.",
            {str(address): wallet.low for address, wallet in now.wallets.items()},
        )
        yield gauge(
            "cranker_plan_lead_turns",
            "How far the shortest unfinished plan reaches past its run's head; NaN with none.",
            now.plan_lead_turns,
        )
        yield gauge(
            "cranker_pipeline_depth_transactions",
            "The most transactions that one run may have ahead of its head.",
            now.depth,
        )
        yield gauge(
            "cranker_price_microlamports",
            "The highest priority price now offered for a compute unit.",
            now.price_microlamports,
        )
