"""Records why each hour earned what it did: leader windows, rivals, and what held work back."""

import asyncio
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from cranker.ledger.ledger import Ledger
from cranker.ledger.retention import rollup
from cranker.ledger.retention.rollup import RIVAL, STATE, TAKEN, WINDOW_SUMS
from cranker.model.actions import Action, HaltChanged, WindowClosed
from cranker.model.constants import HOUR_S
from cranker.model.events import Event, WinnersSampled
from cranker.model.reasons import TURNING, Reason
from cranker.model.snapshot import Snapshot

IDLE = "idle"

_INTERVAL_S = 5.0
# What keeps runs that might pay from being turned, the most telling first.
_HELD_BACK = (
    Reason.BACKED_OFF,
    Reason.OUTBID,
    Reason.PRICE_FLOOR,
    Reason.STALLED,
    Reason.WALLET_LOW,
    Reason.UNSETTLED,
    Reason.PLANNING,
)


def state_of(snapshot: Snapshot) -> str:
    if snapshot.runs.get(None):
        return TURNING
    reason = snapshot.halt or next((each for each in _HELD_BACK if snapshot.runs.get(each)), None)
    return reason.value if reason else IDLE


class Activity:
    def __init__(
        self, ledger: Ledger, snapshot: Callable[[], Snapshot], newly_taken: Callable[[], int]
    ) -> None:
        self._ledger, self._snapshot, self._newly_taken = ledger, snapshot, newly_taken
        self._state, self._since = IDLE, ledger.clock()
        self._windows: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)
        self._tallies: Counter[tuple[int, str, str]] = Counter()

    def saw(self, fact: Event | Action) -> None:
        match fact:
            case WindowClosed():
                taken = fact.landed_turns + fact.rival_turns
                sums = (
                    1,
                    fact.forecast_turns,
                    fact.landed_turns,
                    fact.rival_turns,
                    max(0, fact.forecast_turns - taken),
                    fact.price_microlamports * fact.landed_turns,
                    fact.profit_lamports,
                )
                key = self._hour(), _plain(fact.leader), _plain(fact.client)
                self._windows[key].update(dict(zip(WINDOW_SUMS, sums, strict=True)))
            case WinnersSampled(_, winners):
                for winner in winners:
                    self._tallies[self._hour(), RIVAL, str(winner.signer)] += winner.turns
            case HaltChanged(reason):
                self._enter(reason.value if reason else IDLE)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL_S)
            self.write()

    def write(self) -> None:
        """What the ledger has no room for now is kept for the next write."""
        self._enter(state_of(self._snapshot()))
        if turns := self._newly_taken():
            self._tallies[self._hour(), TAKEN, ""] += turns
        if self._ledger.offer(partial(_add, self._windows, self._tallies)):
            self._windows, self._tallies = defaultdict(Counter), Counter()

    def _enter(self, state: str) -> None:
        now = self._ledger.clock()
        while self._since < now:
            hour = int(self._since // HOUR_S) * HOUR_S
            until = min(now, hour + HOUR_S)
            self._tallies[hour, STATE, self._state] += round(1000 * (until - self._since))
            self._since = until
        self._state = state

    def _hour(self) -> int:
        return int(self._ledger.clock() // HOUR_S) * HOUR_S


def _plain(name: str) -> str:
    """A validator words its own version, and a report may go to a terminal or a spreadsheet."""
    return re.sub(r"[^\w. -]|^[ -]", "_", name[:64], flags=re.ASCII) or "unknown"


def _add(
    windows: Mapping[tuple[int, str, str], Counter[str]],
    tallies: Counter[tuple[int, str, str]],
    db: sqlite3.Connection,
) -> None:
    for key, sums in windows.items():
        rollup.add(db, "windows", HOUR_S, *key, *(sums[name] for name in WINDOW_SUMS))
    for key, amount in tallies.items():
        rollup.add(db, "tallies", HOUR_S, *key, amount)
