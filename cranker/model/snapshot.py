"""The engine's state at one moment, for gauges and views."""

from collections.abc import Mapping
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.model.reasons import Reason


@dataclass(frozen=True, slots=True)
class WalletView:
    balance_lamports: int
    low: bool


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
    depth: int  # the most transactions that one run may have ahead of its head
    price_microlamports: int  # the highest now offered
    fee_lamports: int | None  # the node's quote for a full turn at a price of zero
