"""Whether another daemon may be sending with the same keys, and what it may lose unaudited.

One that has seen our work stands by. Until our own work has shown up alone in an audit, two may be
starting at once, or the other may have been at work since our last audit. And what one sent before
it stopped can land until its blockhash expires.
"""

from collections.abc import Callable, Sequence
from math import inf

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.model.constants import STANDBY_PATIENCE_S
from cranker.model.events import Audited
from cranker.model.records import Booking


class Claim(Struct, frozen=True):
    """What a twin is left of each limit, besides as much as we hold."""

    fallen_lamports: int  # in the balances, since their audits
    floats: bool  # whether also all that the fuses can spend


class Twin:
    def __init__(self, latest_lamports: Callable[[Pubkey], int]) -> None:
        """`latest_lamports` is what a wallet and its fuses held when they were last read."""
        self._latest_lamports = latest_lamports
        self._audited_lamports: dict[Pubkey, int] = {}
        self._absent_until = -inf
        self._expiry_slots: dict[Pubkey, int] = {}  # of its sends, till a wallet's audit is there

    def audited(self, audit: Audited, borne_out: Sequence[Booking]) -> None:
        self._audited_lamports[audit.wallet] = audit.balance_lamports + sum(audit.fuses.values())
        if audit.adopted or audit.other_payer:
            self._absent_until = -inf
        elif borne_out:
            self._absent_until = max(each.booked_at for each in borne_out) + STANDBY_PATIENCE_S
        slots = [each.slot or 0 for each in audit.others_work]
        if audit.fuses_shared and not slots:  # a node with no history cannot say when
            slots = [audit.slot]
        expiries = [slot + tuning.BLOCKHASH_SLOTS for slot in slots]
        expiry_slot = max([self._expiry_slots.pop(audit.wallet, 0), *expiries])
        if audit.slot < expiry_slot:
            self._expiry_slots[audit.wallet] = expiry_slot

    @property
    def has_sent(self) -> bool:
        """So lately that more of its transactions may land."""
        return bool(self._expiry_slots)

    def claim(self, now: float) -> Claim | None:
        """None if there is no other daemon."""
        if now <= self._absent_until and not self.has_sent:
            return None
        audited = self._audited_lamports.items()
        fallen_lamports = sum(max(0, n - self._latest_lamports(wallet)) for wallet, n in audited)
        return Claim(fallen_lamports, floats=self.has_sent)
