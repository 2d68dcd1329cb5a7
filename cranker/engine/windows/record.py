"""What happened in each recent window: the one source of what is known about leaders and routes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from cranker.engine import tuning
from cranker.engine.windows.rule import window_of
from cranker.model.actions import WindowClosed
from cranker.model.constants import WINDOW_SLOTS
from cranker.model.leaders import Window
from cranker.model.records import Route


class Entry(Struct, frozen=True):
    first_slot: int
    leader: str
    client: str
    route: Route
    fed: bool = False
    had_rpc: bool = False  # a node gives the leader of the moment what is meant for the next
    price_microlamports: int = 0
    offered_rank: int = 0
    needed_rank: int = 0  # if it was found, or guessed, to be higher
    full: bool = False  # its block was seen to have no room for us
    forecast_turns: int = 0
    landed_turns: int = 0
    rival_turns: int = 0
    profit_lamports: int = 0
    stalled_slots: int = 0
    # For each degree of caution, the exposed direct sends that must land to make up for its gaps.
    owed_sends: tuple[int, ...] = (0,) * tuning.MOST_CAUTION
    # Slots that began with a backlog at the leader, and what became of it.
    kept_slots: int = 0
    dropped_slots: int = 0
    gap_slots: int = 0  # it may have been dropped, or only its first turn lost

    @property
    def forgetfulness(self) -> float | None:
        """From 0 to 1, how surely it drops what does not fit a slot; None if it was not tested."""
        if self.fed:
            return None
        if self.kept_slots or self.dropped_slots:
            return float(not self.kept_slots)
        return 0.5 if self.gap_slots else None

    @property
    def swallowed(self) -> bool:
        """It made blocks, with room for all we know, and left our turns out of nearly all."""
        return self.stalled_slots >= WINDOW_SLOTS - 1 and not self.full


class Advice(Struct, frozen=True):
    fed_clients: frozenset[str] = frozenset()
    cautions: dict[str, int] = {}  # by client: how many spacings of exposed sends left gaps
    deaf_leaders: frozenset[str] = frozenset()  # took direct sends and landed none
    all_deaf: bool = False  # the latest did, so the fault may be at our end
    single_share: float | None = None  # of the forecast, that lately landed by single sends
    bundle_share: float | None = None

    def caution(self, client: str) -> int:
        return self.cautions.get(client, 0)

    def doubts(self, leader: str) -> bool:
        return self.all_deaf or leader in self.deaf_leaders


def advice_from(entries: Sequence[Entry]) -> Advice:
    """`entries` are oldest first."""
    tests: defaultdict[str, list[float]] = defaultdict(list)
    owed_sends: defaultdict[str, list[tuple[int, ...]]] = defaultdict(list)
    direct: list[Entry] = []
    judged: dict[bool, list[Entry]] = {False: [], True: []}  # by whether bundled
    for entry in entries:
        if (forgetfulness := entry.forgetfulness) is not None:
            tests[entry.client].append(forgetfulness)
        owed_sends[entry.client].append(entry.owed_sends)
        landed_direct = entry.landed_turns and not (entry.had_rpc or entry.stalled_slots)
        if entry.route is Route.DIRECT and (landed_direct or entry.swallowed):
            direct.append(entry)
        if entry.forecast_turns and not entry.full:
            judged[entry.route is Route.BUNDLE].append(entry)
    latest = {client: each[-tuning.FEED_WINDOWS :] for client, each in tests.items()}
    streak = list(takewhile(lambda entry: entry.swallowed, reversed(direct)))
    since = sum(entry.first_slot > streak[0].first_slot for entry in entries) if streak else 0
    return Advice(
        frozenset(
            c for c, each in latest.items() if sum(each) >= max(1, tuning.FEED_SHARE * len(each))
        ),
        {client: _caution(each) for client, each in owed_sends.items()},
        frozenset(leader for leader, e in {e.leader: e for e in direct}.items() if e.swallowed),
        bool(streak) and since < tuning.DOUBT_WINDOWS * 2 ** (len(streak) - 1),
        _share(judged[False]),
        _share(judged[True]),
    )


def _caution(owed_sends: Sequence[tuple[int, ...]]) -> int:
    """The least that has not been seen to fail."""
    totals = map(sum, zip(*owed_sends, strict=True))
    return len(list(takewhile(lambda sends: sends > tuning.CLEAN_SENDS, totals)))


def _share(entries: list[Entry]) -> float | None:
    """The newest window is left out, since it is not over."""
    if len(latest := entries[-1 - tuning.ROUTE_WINDOWS : -1]) < tuning.ROUTE_WINDOWS:
        return None
    landed = sum(entry.landed_turns + entry.rival_turns for entry in latest)
    return landed / sum(entry.forecast_turns for entry in latest)


class Record:
    """Windows in which there was no work have no entry, and news of them is ignored."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self._open: set[int] = set()
        self._unreported: set[int] = set()

    @property
    def entries(self) -> list[Entry]:
        return [self._entries[first_slot] for first_slot in sorted(self._entries)]

    def client(self, slot: int) -> str | None:
        entry = self._entries.get(window_of(slot))
        return entry.client if entry else None

    def served(self, window: Window, route: Route, *, fed: bool = False) -> None:
        first_slot = window.first_slot
        if first_slot not in self._entries:
            self._entries[first_slot] = Entry(first_slot, window.leader, window.client, route, fed)
            self._open.add(first_slot)
            self._unreported.add(first_slot)
            if len(self._entries) > tuning.RECORD_WINDOWS:
                del self._entries[next(iter(self._entries))]

    def note(self, slot: int, **facts: int | bool) -> None:
        if entry := self._entries.get(window_of(slot)):
            self._entries[entry.first_slot] = replace(entry, **facts)

    def count(self, slot: int, **amounts: int) -> None:
        if entry := self._entries.get(window_of(slot)):
            self.note(slot, **{name: getattr(entry, name) + n for name, n in amounts.items()})

    def exposed(self, slot: int, caution: int, *, gap: bool) -> None:
        if entry := self._entries.get(window_of(slot)):
            sends = tuning.SENDS_PER_GAP * gap - 1
            owed = (n + sends * (each == caution) for each, n in enumerate(entry.owed_sends))
            self._entries[entry.first_slot] = replace(entry, owed_sends=tuple(owed))

    def close(self, slot: int) -> list[Entry]:
        """The windows that are now over, each once."""
        return self._take(self._open, slot - tuning.CLOSING_SLOTS)

    def final(self, slot: int, *, stopping: bool) -> list[Entry]:
        """The windows of which no more will be heard, each once."""
        return self._take(self._unreported, slot - (0 if stopping else tuning.REPORTING_SLOTS))

    def _take(self, first_slots: set[int], ended_by: int) -> list[Entry]:
        over = {s for s in first_slots if s + WINDOW_SLOTS <= ended_by}
        first_slots -= over
        return [self._entries[s] for s in sorted(over) if s in self._entries]


def report(entry: Entry) -> WindowClosed:
    return WindowClosed(
        *(entry.first_slot, entry.leader, entry.client, entry.route, entry.price_microlamports),
        *(entry.forecast_turns, entry.landed_turns, entry.rival_turns, entry.profit_lamports),
    )
