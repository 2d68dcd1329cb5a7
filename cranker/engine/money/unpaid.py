"""Whether the program has stopped paying. One opener can fake that, so it takes several."""

from math import inf

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.model.backoff import backoff_s
from cranker.model.reasons import Reason


class Unpaid:
    def __init__(self) -> None:
        self._openers: set[Pubkey] = set()  # whose runs have not paid, since any did
        self._slot = -1  # of the latest such turn
        self._halts = 0
        self._until = -inf

    @property
    def on_trial(self) -> bool:
        """After a halt, one turn at a time is tried until one has paid."""
        return self._halts > 0

    def halted(self, now: float) -> bool:
        return now < self._until

    def missed(self, opener: Pubkey, slot: int, now: float) -> None:
        self._slot = max(self._slot, slot)
        if len(self._openers) < tuning.UNPAID_OPENERS:
            self._openers.add(opener)
        if len(self._openers) == tuning.UNPAID_OPENERS and not self.halted(now):
            self._halts += 1
            rests_s = tuning.RESTS_S[Reason.UNPAID]
            self._until = now + backoff_s(self._halts, *rests_s, tuning.REST_GROWTH)

    def paid(self, slot: int) -> None:
        """An audit has borne out a reward."""
        if slot > self._slot:
            self._openers, self._halts, self._until = set(), 0, -inf
