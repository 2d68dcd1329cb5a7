"""Back-offs: how long a run or an opener is skipped, and how much may be risked on it."""

from collections.abc import Iterable

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.model.backoff import backoff_s
from cranker.model.reasons import Reason
from cranker.model.records import Backoff

Key = tuple[Pubkey, int | None]  # a run with its opening slot, or an opener with None

_MAX_KEPT = 8_192


def rest_s(reason: Reason, strikes: int) -> float:
    """The rest that follows this many setbacks in a row."""
    return backoff_s(min(strikes, tuning.RUN_STRIKES), *tuning.RESTS_S[reason], tuning.REST_GROWTH)


class Backoffs:
    """Limits the money at risk on a run or an opener to its recent profit plus a few fees."""

    def __init__(self, recovered: Iterable[Backoff]) -> None:
        self._all: dict[Key, Backoff] = {(b.address, b.opened_slot): b for b in recovered}
        self._unsaved: dict[Key, None] = {}

    def __getitem__(self, key: Key) -> Backoff:
        return self._all.get(key) or Backoff(*key)

    def room_lamports(self, key: Key, fee_lamports: int, racing_fees: int = 0) -> int:
        """`racing_fees` is what overtaking a rival may cost before the first win."""
        stake_fees = tuning.OPENER_STAKE_FEES if key[1] is None else tuning.RUN_STAKE_FEES
        return max(stake_fees, racing_fees) * fee_lamports + self[key].net_lamports

    def won(self, key: Key, profit_lamports: int, fee_lamports: int) -> None:
        old = self[key]
        net = min(old.net_lamports + profit_lamports, tuning.CREDIT_FEES * fee_lamports)
        self._put(key, replace(old, net_lamports=net, strikes=max(0, old.strikes - 1)))
        if old.strikes or old.net_lamports < 0:
            self._unsaved[key] = None

    def paid(self, key: Key, fee_lamports: int, racing_fees: int) -> bool:
        """A transaction paid its fee for nothing. Says whether the stake is gone: time to rest."""
        gone = self.room_lamports(key, fee_lamports, racing_fees) < 2 * fee_lamports
        # The rest pays for what was lost beyond the stake, so that one more try can follow it.
        lost = min(fee_lamports, self.room_lamports(key, fee_lamports)) if gone else fee_lamports
        self._put(key, replace(self[key], net_lamports=self[key].net_lamports - lost))
        self._unsaved[key] = None
        return gone

    def strike(self, key: Key, sent_at: float, now: float) -> None:
        """Rest, for longer each time. All that was in flight together makes one strike."""
        old = self[key]
        if sent_at > old.struck_at:
            most = tuning.OPENER_STRIKES if key[1] is None else tuning.RUN_STRIKES
            strikes = min(old.strikes + 1, most)
            until = now + rest_s(Reason.BACKED_OFF, strikes)
            self._put(key, replace(old, strikes=strikes, struck_at=now, until=until))
            self._unsaved[key] = None

    def take_unsaved(self) -> list[Backoff]:
        unsaved, self._unsaved = self._unsaved, {}
        return [self[key] for key in unsaved]

    def _put(self, key: Key, backoff: Backoff) -> None:
        self._all[key] = backoff
        if len(self._all) > _MAX_KEPT:
            # Those that ended first go first, so a flood of harmless runs frees no bait.
            kept = sorted(self._all.items(), key=lambda item: item[1].until)[_MAX_KEPT // 8 :]
            self._all = dict(kept)
