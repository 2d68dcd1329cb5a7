"""The engine's state at one moment, for gauges and views."""

from collections.abc import Mapping
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import Route, RunKey


@dataclass(frozen=True, slots=True)
class WalletView:
    balance_lamports: int
    low: bool
    fuse_lamports: int = 0  # in all its fuses, with their rent
    fuses: int = 0  # that hold anything


@dataclass(frozen=True, slots=True)
class RunView:
    run: RunKey
    turns: int
    reward_lamports: int
    reason: Reason | None
    slowdown: Slowdown | None


@dataclass(frozen=True, slots=True)
class Snapshot:
    runs: Mapping[Reason | None, int]  # None counts the runs being turned
    halt: Reason | None
    wallets: Mapping[Pubkey, WalletView]  # those whose balance is known
    in_flight: int  # transactions signed and not yet booked
    at_risk_lamports: int
    hourly_headroom_lamports: int
    total_headroom_lamports: int
    sponsor_headroom_lamports: int
    plan_lead_turns: int | None  # the shortest unfinished plan, counted from its run's head
    slot_s: float
    spacing_s: float
    depth: int  # the most transactions that one line has ahead of its head
    price_microlamports: int  # the highest now offered
    fee_lamports: int | None  # the node's quote for a full turn at a price of zero
    active: tuple[RunView, ...] = ()  # the runs that are being worked on
    route: Route = Route.PLAIN  # by which turns now go
    copies: int = 1  # of each turn
