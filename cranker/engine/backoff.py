"""Back-off: how far a run, or an opener, is trusted with our fees."""

from dataclasses import dataclass
from math import inf

_FIRST_REST_S = 3.0
_REST_GROWTH = 3
_MAX_STRIKES = 8  # nearly two hours
# Profit long past must not pay for a loss that has since become steady.
_MAX_CREDIT_FEES = 150


@dataclass(slots=True)
class Standing:
    """We risk on it what it has lately earned us, and a stake of a few fees."""

    stake_fees: int
    net_lamports: int = 0
    strikes: int = 0
    struck_at: float = -inf

    def room_lamports(self, fee_lamports: int) -> int:
        return self.stake_fees * fee_lamports + self.net_lamports

    @property
    def rest_until(self) -> float:
        if not self.strikes:
            return -inf
        return self.struck_at + _FIRST_REST_S * int(_REST_GROWTH ** (self.strikes - 1))

    def won(self, profit_lamports: int, fee_lamports: int) -> None:
        self.net_lamports = min(
            self.net_lamports + profit_lamports, _MAX_CREDIT_FEES * fee_lamports
        )
        if self.room_lamports(fee_lamports) > fee_lamports:
            self.strikes = max(0, self.strikes - 1)

    def paid(self, lost_lamports: int, fee_lamports: int, sent_at: float, now: float) -> None:
        """A transaction paid for nothing. `fee_lamports` is the fee at a price of zero."""
        self.net_lamports -= lost_lamports
        if self.strikes or self.room_lamports(fee_lamports) < lost_lamports:
            self.strike(sent_at, now)

    def strike(self, sent_at: float, now: float) -> None:
        """Rest, for longer each time. All that was in flight together makes one strike."""
        if sent_at > self.struck_at:
            self.strikes = min(_MAX_STRIKES, self.strikes + 1)
            self.struck_at = now
