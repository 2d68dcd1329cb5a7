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
    skipped_share: float = 0.0  # of slots, which then have no block
    history_transactions: int = 30_000

    def __post_init__(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) < 0:
                raise ValueError(f"{field.name} cannot be negative")
        if self.slot_s < 0.01:
            raise ValueError("slot_s is at least 0.01")
        if self.finalized_slots < 1:
            raise ValueError("finalized_slots is at least 1")
        if self.skipped_share >= 1:
            raise ValueError("skipped_share is below 1")


PROFILES = {
    "classic": Profile(0.4, 12_000_000, 60_000_000, 0.04, 0.04, 0.02, 32, False),
    "today": Profile(0.2, 20_000_000, 50_000_000, 0.03, 0.01, 0.02, 1, True),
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
