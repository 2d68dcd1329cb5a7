"""What every run's decisions share: the operator's policy, the link, the prices and the money."""

from collections.abc import Iterator, Sequence
from itertools import count
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.backoff import Standing
from cranker.engine.fees import Fees
from cranker.engine.floor import Floor
from cranker.engine.pacing import Pace
from cranker.engine.policy import Policy
from cranker.engine.purse import Purse
from cranker.engine.routing import Routes
from cranker.engine.run import STAKE_FEES
from cranker.model.records import Recovered

_MAX_OPENERS = 4096
# A rest of four minutes. It is no longer, since a rival can earn an honest opener its strikes.
_MAX_OPENER_STRIKES = 5


class Conditions:
    def __init__(
        self, policy: Policy, wallets: Sequence[Pubkey], recovered: Recovered, first_nonce: int
    ) -> None:
        self.policy = policy
        self.purse = Purse(policy, wallets, recovered)
        self.pace = Pace()
        self.fees = Fees()
        self.floor = Floor()
        self.routes = Routes(policy.bundle_interval_s)
        self.nonces: Iterator[int] = count(first_nonce)
        # Drawn by chance, so that two copies of this cranker do not chase each other at once.
        self.patience_reads = 3 + first_nonce % 4
        self.send_interval_s = 0.0
        self.next_send_at = -inf
        self._openers: dict[Pubkey, Standing] = {}

    def gap(self, *, reordered: bool) -> None:
        """The link lost a turn, or let the next one overtake it."""
        self.pace.broke(reordered=reordered)
        self.routes.gap()

    def floor_sampled(self, lowest_microlamports: int) -> None:
        rises = self.floor.rises
        self.floor.sampled(lowest_microlamports)
        if self.floor.rises > rises:
            self.routes.floor_rose()

    def opener(self, address: Pubkey) -> Standing:
        """Its stake is several runs' worth, so that one bad run does not rest all its others."""
        standing = self._openers.pop(address, None) or Standing(4 * STAKE_FEES, _MAX_OPENER_STRIKES)
        self._openers[address] = standing
        if len(self._openers) > _MAX_OPENERS:
            del self._openers[next(iter(self._openers))]
        return standing

    def opener_rest_until(self, address: Pubkey) -> float:
        standing = self._openers.get(address)
        return standing.rest_until if standing else -inf
