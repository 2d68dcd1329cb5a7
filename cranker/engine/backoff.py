"""Back-off: how far a run, or an opener, is trusted with our fees."""

from dataclasses import dataclass
from math import inf

_FIRST_REST_S = 3.0
_REST_GROWTH = 3
_FORGIVING_WINS = 3


@dataclass(slots=True)
class Standing:
    """We risk on it what it has lately earned us, and a stake of a few fees."""

    stake_fees: int
    max_strikes: int
    net_lamports: int = 0
    strikes: int = 0
    streak: int = 0  # wins since the last loss
    struck_at: float = -inf

    def room_lamports(self, fee_lamports: int, chase_fees: int = 0) -> int:
        return max(self.stake_fees, chase_fees) * fee_lamports + self.net_lamports

    @property
    def rest_until(self) -> float:
        if not self.strikes:
            return -inf
        return self.struck_at + _FIRST_REST_S * int(_REST_GROWTH ** (self.strikes - 1))

    def won(self, profit_lamports: int, fee_lamports: int, depth: int) -> None:
        # Credit for a few pipelines and no more: past profit must not pay for a steady loss.
        most_lamports = max(4 * self.stake_fees, 3 * depth) * fee_lamports
        self.net_lamports = min(self.net_lamports + profit_lamports, most_lamports)
        self.streak += 1
        if self.room_lamports(fee_lamports) > fee_lamports or self.streak % _FORGIVING_WINS == 0:
            self.strikes = max(0, self.strikes - 1)

    def paid(self, fee_lamports: int, sent_at: float, now: float, chase_fees: int) -> None:
        """A transaction paid its fee for nothing."""
        self.net_lamports -= fee_lamports
        self.streak = 0
        if self.strikes or self.room_lamports(fee_lamports, chase_fees) < fee_lamports:
            self.strike(sent_at, now)

    def strike(self, sent_at: float, now: float) -> None:
        """Rest, for longer each time. All that was in flight together makes one strike."""
        if sent_at > self.struck_at:
            self.strikes = min(self.max_strikes, self.strikes + 1)
            self.struck_at = now
