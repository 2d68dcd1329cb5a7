"""The operator's limits and preferences, and the checks that need only a run's head."""

import hashlib
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.model.reasons import Reason


@dataclass(frozen=True, slots=True)
class Selection:
    """Runs chosen by their model or their opener."""

    models: frozenset[Pubkey] = frozenset()
    openers: frozenset[Pubkey] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.models or self.openers)

    def holds(self, head: RunHead) -> bool:
        return head.model in self.models or head.opener in self.openers


@dataclass(frozen=True, slots=True)
class Shard:
    index: int = 0  # counted from zero
    count: int = 1

    def holds(self, address: Pubkey) -> bool:
        # Instances of different releases must agree, so this hash can never change.
        digest = hashlib.sha256(bytes(address)).digest()
        return int.from_bytes(digest[:8], "little") % self.count == self.index


@dataclass(frozen=True, slots=True)
class Policy:
    min_profit_lamports: int = 1_000
    max_loss_per_hour_lamports: int = 10_000_000
    max_loss_lamports: int = 50_000_000
    max_price_microlamports: int | None = None
    dry_run: bool = False
    shard: Shard = Shard()
    allow: Selection = Selection()  # empty allows all
    deny: Selection = Selection()
    sponsor: Selection = Selection()
    sponsor_budget_per_hour_lamports: int = 0
    settle: Selection = Selection()
    settle_grace_s: float = 600.0
    bundle_interval_s: float | None = None  # None: no bundles
    fuses: bool = True
    call_lamports: int = 50
    call_budget_per_hour: int = 10_000  # of calls that earn nothing

    def refusal(self, address: Pubkey, head: RunHead, fee_lamports: int) -> Reason | None:
        """Why a run is not worth planning when a transaction costs this much, if it is not."""
        if head.state in (RunState.COMPLETE, RunState.CANCELLED):
            return Reason.NOT_RUNNING
        if head.state is RunState.STARVED or head.budget_remaining < head.next_turn_cost:
            return Reason.UNDERFUNDED
        if not self.shard.holds(address):
            return Reason.OTHER_SHARD
        if self.deny.holds(head):
            return Reason.DENIED
        if self.sponsor.holds(head):
            return None
        if self.allow and not self.allow.holds(head):
            return Reason.DENIED
        if head.turn_reward - fee_lamports < self.min_profit_lamports:
            return Reason.BELOW_FEE
        return None
