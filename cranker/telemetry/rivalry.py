"""Who took turns on the runs that we wanted in the last hour, and what that cost us.

Heads show how many turns others took. Who took them is known only from the engine's samples,
each of which speaks for the slots near it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from statistics import median_low

from solders.pubkey import Pubkey

from cranker.curta import RunHead
from cranker.model.actions import Action, Book, RunChanged
from cranker.model.constants import MINUTE_S
from cranker.model.events import Event, HeadsRead, Scanned, Winner, WinnersSampled
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Outcome, Route, RunKey
from cranker.model.status import RivalStatus

_WINDOW_S = 3600.0
_BOOKING_S = 3.0  # a turn is another's if we have not booked it this long after it passed
_MAX_RUNS = 256  # the oldest that is no longer wanted is forgotten first
_SAMPLES_A_RUN = 64
_NEAR_SLOTS = 100  # a dry run, which samples least often, leaves about this many between samples
_POINTS = 32  # the most slots looked at between two reads of a head
_PARTS_A_TURN = 10**6
_WANTED = (None, Reason.DRY_RUN, Reason.OUTBID, Reason.PRICE_FLOOR, Reason.STALLED)
_PASSING = (Reason.PLANNING, Reason.QUEUED, Reason.BACKED_OFF)


@dataclass(slots=True)
class _Tally:
    ours: int = 0
    theirs: int = 0
    lost_fees_lamports: int = 0
    weights: Counter[Pubkey | None] = field(default_factory=Counter)  # of `theirs`; None is unknown
    latest: dict[Pubkey, Winner] = field(default_factory=dict)  # a sample of each who has weight

    def credit(self, turns: int, slots: range, winners: Sequence[Winner]) -> None:
        """Spread turns evenly over their slots, and each slot's among those sampled near it."""
        points = slots[:: ceil(len(slots) / _POINTS)]
        for slot in points:
            near: Counter[Pubkey | None] = Counter()
            for winner in winners:
                if abs(winner.slot - slot) <= _NEAR_SLOTS:
                    near[winner.signer] += winner.turns
                    self.latest[winner.signer] = winner
            self.weights.update(_shared_out(turns * _PARTS_A_TURN // len(points), near))


@dataclass(slots=True)
class _Race:
    wanted: bool = True
    reward_lamports: int = 0
    first_turn: int | None = None  # from which turns are counted
    judged_turn: int = 0  # up to which they have been
    read_slot: int = 0
    untold_turns: int = 0  # others', since `newly_taken` last asked
    # Unjudged: when a head was read, its turns, and the slots since the read before.
    heads: deque[tuple[float, int, range]] = field(default_factory=deque)
    wins: set[int] = field(default_factory=set)  # ours, among those
    minutes: defaultdict[int, _Tally] = field(default_factory=lambda: defaultdict(_Tally))
    winners: deque[Winner] = field(default_factory=lambda: deque(maxlen=_SAMPLES_A_RUN))

    def tally(self, now: float) -> _Tally:
        while self.minutes and (oldest := next(iter(self.minutes))) * MINUTE_S < now - _WINDOW_S:
            del self.minutes[oldest]
        return self.minutes[int(now // MINUTE_S)]

    def see(self, head: RunHead, slot: int, now: float) -> None:
        self.reward_lamports = head.turn_reward
        if self.first_turn is None:
            self.first_turn = self.judged_turn = head.turns
        elif head.turns > (self.heads[-1][1] if self.heads else self.judged_turn):
            self.heads.append((now, head.turns, range(min(self.read_slot + 1, slot), slot + 1)))
        self.read_slot = max(self.read_slot, slot)
        self.judge(now)

    def judge(self, now: float) -> None:
        while self.heads and now - self.heads[0][0] >= _BOOKING_S:
            at, turns, slots = self.heads.popleft()
            ours = {turn for turn in self.wins if turn < turns}
            if now - at < _WINDOW_S and (theirs := turns - self.judged_turn - len(ours)):
                tally = self.tally(now)
                tally.theirs += theirs
                self.untold_turns += theirs
                tally.credit(theirs, slots, self.winners)
            self.judged_turn, self.wins = turns, self.wins - ours

    def tell(self, now: float) -> int:
        self.judge(now)
        turns, self.untold_turns = self.untold_turns, 0
        return turns

    def book(self, booking: Booking, now: float) -> None:
        order, tally = booking.signed.order, self.tally(now)
        if booking.outcome is Outcome.LOST:
            tally.lost_fees_lamports += booking.fee_lamports
        elif booking.outcome is Outcome.WON:
            tally.ours += order.turn_count
            if self.first_turn is not None:
                won = range(max(order.first_turn, self.first_turn), order.end_turn)
                misjudged = sum(turn < self.judged_turn for turn in won)
                tally.theirs -= misjudged
                self.untold_turns -= misjudged
                self.wins.update(turn for turn in won if turn >= self.judged_turn)


class Rivalry:
    def __init__(self, now: float) -> None:
        self._began_at = now
        self._races: dict[RunKey, _Race] = {}

    def saw(self, fact: Event | Action, now: float) -> None:
        match fact:
            case HeadsRead(slot, heads) | Scanned(slot, heads):
                self._read(heads, slot, now)
            case RunChanged(key, reason) if reason not in _PASSING:
                self._want(key, reason in _WANTED)
            case Book(booking) if race := self._races.get(booking.signed.order.run):
                race.book(booking, now)
            case WinnersSampled(key, winners):
                if key not in self._races:
                    self._want(key, True)
                self._races[key].winners.extend(winners)

    def since(self, now: float) -> float:
        """Where the period that `rivals` covers begins."""
        return max(self._began_at, now - _WINDOW_S)

    def newly_taken(self, now: float) -> int:
        """Rivals' turns since the last call, less earlier ones that have proved to be ours."""
        return sum(race.tell(now) for race in self._races.values())

    def rivals(self, now: float) -> list[RivalStatus]:
        turns: Counter[Pubkey | None] = Counter()
        rewards: Counter[Pubkey | None] = Counter()
        fees: Counter[Pubkey | None] = Counter()
        samples: defaultdict[Pubkey | None, list[Winner]] = defaultdict(list)
        all_turns = 0
        for race in self._races.values():
            race.judge(now)
            race.tally(now)
            theirs = max(0, sum(tally.theirs for tally in race.minutes.values()))
            all_turns += theirs + sum(tally.ours for tally in race.minutes.values())
            if not theirs:
                continue
            lost_fees = sum(tally.lost_fees_lamports for tally in race.minutes.values())
            weights: Counter[Pubkey | None] = Counter()
            kept: list[Winner] = []
            for tally in race.minutes.values():
                weights.update(tally.weights)
                kept += tally.latest.values()
            for winner in {*race.winners, *kept}:
                samples[winner.signer].append(winner)
            weights = +weights
            for signer, taken in _shared_out(theirs, weights).items():
                turns[signer] += taken
                rewards[signer] += taken * race.reward_lamports
            del weights[None]  # fees are lost only in a race, which is when rivals are sampled
            fees.update(_shared_out(lost_fees, weights))
        return [
            RivalStatus(
                str(signer) if signer else None,
                taken,
                round(taken / all_turns, 4),
                median_low(w.price_microlamports for w in samples[signer]) if signer else None,
                Route.BUNDLE.value if any(winner.tipped for winner in samples[signer]) else None,
                rewards[signer],
                fees[signer],
            )
            for signer, taken in turns.most_common()
            if taken or fees[signer]
        ]

    def _want(self, key: RunKey, wanted: bool) -> None:
        if race := self._races.get(key):
            if wanted and not race.wanted:  # what passed meanwhile was not taken from us
                race.first_turn, race.heads, race.wins = None, deque(), set()
            race.wanted = wanted
        elif wanted:
            self._races[key] = _Race()
            if len(self._races) > _MAX_RUNS:
                del self._races[min(self._races, key=lambda each: self._races[each].wanted)]

    def _read(self, heads: Mapping[Pubkey, RunHead | None], slot: int, now: float) -> None:
        for key, race in self._races.items():
            head = heads.get(key.address) if race.wanted else None
            if head and head.opened_slot == key.opened_slot:
                race.see(head, slot, now)


def _shared_out(amount: int, weights: Counter[Pubkey | None]) -> Counter[Pubkey | None]:
    """In whole numbers that add up. With no weights, it all goes to None."""
    shares, left = Counter[Pubkey | None](), weights.total()
    for signer, weight in weights.items():
        shares[signer] = amount * weight // left
        amount, left = amount - shares[signer], left - weight
    return shares or Counter({None: amount})
