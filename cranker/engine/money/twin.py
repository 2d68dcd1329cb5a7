"""Whether another daemon may be sending with the same keys, and what it may have lost unaudited.

One that has seen our work stands by. Until our own work has shown up alone in an audit, two may be
starting at once, or the other may have been at work since our last audit.
"""

from collections.abc import Callable, Sequence
from math import inf

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.model.events import Audited
from cranker.model.records import Booking


class Twin:
    def __init__(self, latest_lamports: Callable[[Pubkey], int]) -> None:
        """`latest_lamports` is what a wallet and its fuses held when they were last read."""
        self._latest_lamports = latest_lamports
        self._audited_lamports: dict[Pubkey, int] = {}
        self._absent_until = -inf

    def audited(self, audit: Audited, borne_out: Sequence[Booking]) -> None:
        self._audited_lamports[audit.wallet] = audit.balance_lamports + sum(audit.fuses.values())
        if audit.adopted or audit.other_payer:
            self._absent_until = -inf
        elif borne_out:
            self._absent_until = max(each.booked_at for each in borne_out) + tuning.ALONE_S

    def may_send(self, now: float) -> bool:
        return now > self._absent_until

    def lost_lamports(self, now: float) -> int | None:
        """The fall in the balances since their audits; None if there is no other daemon."""
        if not self.may_send(now):
            return None
        audited = self._audited_lamports.items()
        return sum(max(0, n - self._latest_lamports(wallet)) for wallet, n in audited)
