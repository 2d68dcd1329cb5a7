"""The timing and the limits of a modelled cluster."""

from dataclasses import dataclass, fields, replace
from typing import Any


@dataclass(frozen=True, slots=True)
class Profile:
    slot_s: float
    account_limit: int  # cost units a slot for each writable account
    block_limit: int
    leader_delay_s: float  # least time from a node to the leader
    jitter_s: float  # up to this much more, drawn evenly for each send
    client_delay_s: float  # each way between a client and a node
    finalized_slots: int  # how far `finalized` is behind `processed`
    slices_notifications: bool
    status_cache_slots: int = 300
    blockhash_life_blocks: int = 150
    epoch_slots: int = 432_000
    skipped_share: float = 0.0  # of slots, which then have no block
    history_transactions: int = 30_000
    first_slot: int = 500_000  # of the history that it starts with
    # A new leader every four slots, which holds, wipes, filters repeats and paces its blocks.
    leaders_rotate: bool = False
    takes_quic: bool = False  # each leader listens on a UDP port
    leader_spread_s: float = 0.0  # each leader is up to this much further than `leader_delay_s`
    rank_floors: tuple[int, ...] = (0,)  # dealt evenly among the leaders
    lost_share: float = 0.0  # of copies, each on its way to one leader
    late_share: float = 0.0
    late_s: float = 0.1  # a late copy takes up to this much longer
    outage_share: float = 0.0  # of 50 ms spans, in which all sends to a leader are lost
    # Mainnet's clients, distances, idle closes and loss after delivery; ties go to the newest.
    mainnet_leaders: bool = False
    forgetful: bool = False  # BAM and Harmonic drop what does not fit the slot
    leaders_per_address: int = 1  # of the BAM leaders that are near
    stray_share: float = 0.0  # of the spans lost after delivery: a later leader gets them
    uneven_slots: bool = False  # a window's first is long, and its second short
    skipped_window_share: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name != "rank_floors" and value < 0:
                raise ValueError(f"{field.name} cannot be negative")
            if field.name.endswith("_share") and value > 1:
                raise ValueError(f"{field.name} is a share from 0 to 1, not {value}")
        if not self.rank_floors:
            raise ValueError("rank_floors holds at least one rank")
        if self.slot_s < 0.01:
            raise ValueError("slot_s is at least 0.01")
        for name in ("finalized_slots", "epoch_slots", "leaders_per_address"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is at least 1")
        for name in ("skipped_share", "skipped_window_share"):
            if getattr(self, name) >= 1:
                raise ValueError(f"{name} is below 1")


_TODAY = Profile(0.2, 20_000_000, 50_000_000, 0.03, 0.01, 0.02, 1, True)
_PUBLIC = replace(
    _TODAY,
    leaders_rotate=True,
    takes_quic=True,
    leader_delay_s=0.005,
    leader_spread_s=0.105,
    jitter_s=0.012,
    late_share=0.02,
    lost_share=0.03,
)
_MAINNET = replace(
    _TODAY,
    leaders_rotate=True,
    takes_quic=True,
    leader_delay_s=0.0,
    jitter_s=0.003,
    mainnet_leaders=True,
    leaders_per_address=8,
    stray_share=0.25,
    uneven_slots=True,
    skipped_window_share=0.002,
)

PROFILES = {
    "classic": Profile(0.4, 12_000_000, 60_000_000, 0.04, 0.04, 0.02, 32, False),
    "today": _TODAY,
    "public": _PUBLIC,
    "public-lossy": replace(_PUBLIC, lost_share=0.2),
    "public-outages": replace(_PUBLIC, lost_share=0.01, outage_share=0.03),
    "public-jitter": replace(_PUBLIC, jitter_s=0.07, late_share=0.0, lost_share=0.0),
    "public-busy": replace(_PUBLIC, rank_floors=(0, 0, 4_000, 40_000)),
    "mainnet": _MAINNET,
    "mainnet-forgetful": replace(_MAINNET, forgetful=True),
    "mainnet-busy": replace(_MAINNET, rank_floors=(0,) * 13 + (2_750,) * 5 + (40_000,) * 2),
    "mainnet-rough": replace(
        _MAINNET, leaders_per_address=96, stray_share=1.0, skipped_window_share=0.1
    ),
    # Classic's limits at five times the speed, for tests.
    "fast": Profile(0.08, 12_000_000, 60_000_000, 0.008, 0.008, 0.002, 2, False),
}


def profile_named(name: str, **overrides: Any) -> Profile:
    if name not in PROFILES:
        raise ValueError(f"no profile is named {name!r}; choose from {', '.join(PROFILES)}")
    known = [field.name for field in fields(Profile)]
    if unknown := sorted(overrides.keys() - known):
        raise ValueError(f"a profile has no {', '.join(unknown)}; it has {', '.join(known)}")
    return replace(PROFILES[name], **overrides)
