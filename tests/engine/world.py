"""A seeded cluster with no sockets and no clock: minutes of it take a second."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from solders.pubkey import Pubkey

from cranker.curta import ProgramError, RunState
from cranker.localnet.profiles import profile_named
from tests.engine.makers import FULL_TURN_UNITS, address, head

BASE_FEE = 5_000
FAILURE_UNITS = 3_000
BATCH = 3


@dataclass(eq=False)
class Transaction:
    signer: Pubkey
    run: Pubkey
    first_turn: int
    turn_count: int
    price: int
    last_height: int
    compute_limit: int = 1_400_000
    tip: int = 0
    slot: int | None = None
    error: int | None = None
    fee: int = 0
    net: int = 0

    @property
    def cost(self):
        return self.compute_limit + 7_000


@dataclass
class ChainRun:
    reward: int
    length: int
    units: int
    opener: Pubkey
    turns: int = 0
    last_slot: int = 0
    cancelled: bool = False
    small_turns: bool = False  # one in twelve
    cancels_at_first_turn: bool = False
    front_run: bool = False
    failing_turn: int | None = None  # on the chain only: no rehearsal foresees it

    def units_of(self, turn):
        small = self.small_turns and turn * 2_654_435_761 % 2**32 < 2**32 / 12
        return 100_000 + turn * 7_919 % 600_000 if small else self.units

    def head(self):
        state = RunState.COMPLETE if self.turns >= self.length else RunState.RUNNING
        state = RunState.CANCELLED if self.cancelled else state
        return head(
            turns=self.turns,
            turn_reward=self.reward,
            state=state,
            opener=self.opener,
            last_slot=self.last_slot,
        )


@dataclass
class Books:
    turns: int = 0
    profit: int = 0
    spent: int = 0
    wasted: int = 0
    failures: int = 0
    entries: list = field(default_factory=list)

    @property
    def waste(self):
        return self.wasted / max(1, self.spent)

    def worst_fall(self):
        fall = worst = 0
        for transaction in self.entries:
            fall = max(0, fall - transaction.net)
            worst = max(worst, fall)
        return worst


class World:
    def __init__(self, profile="classic", seed=0, *, drop=0.0, floor=0, **overrides):
        self.profile = profile_named(profile, **overrides)
        self.random = Random(seed)
        self.drop, self.floor = drop, floor
        self.drop_next = False
        self.next_epoch_slot = None
        self.base_fee = BASE_FEE
        self.pays = self.bundles_up = self.takes_bundles = True
        self.now = 1_000_000.0
        self.slot = 1_000  # the last that ended
        self.runs = {}
        self.heads = {}  # as of the last slot that ended
        self.books = defaultdict(Books)
        self.turns_by_slot = defaultdict(Counter)
        self.on_slot = []
        self._waiting = {}  # at the leader, each with its rank
        self._agenda = []
        self._order = count()
        self._used = Counter()  # of this slot, by writable account, and under None in all
        self.after(self.profile.slot_s, self._end_slot)

    def open_run(self, reward=20_000, length=10**6, units=FULL_TURN_UNITS, opener=None, **traits):
        at = address(f"run {len(self.runs)}")
        self.runs[at] = ChainRun(reward, length, units, opener or address("opener"), **traits)
        self.heads[at] = self.runs[at].head()
        return at

    def after(self, delay_s, call, *arguments):
        heapq.heappush(self._agenda, (self.now + delay_s, next(self._order), call, arguments))

    def play(self, slots):
        end = self.slot + slots
        while self.slot < end:
            self.now, _, call, arguments = heapq.heappop(self._agenda)
            call(*arguments)

    def skip(self, seconds):
        """Let time pass with no slots, as if the cluster stood still."""
        self._agenda = [(at + seconds, *rest) for at, *rest in self._agenda]
        self.now += seconds

    def rate(self, *signers):
        """Turns a slot, from these signers' first turn until now."""
        won = {s: sum(t[each] for each in signers) for s, t in self.turns_by_slot.items()}
        slots = [slot for slot, turns in won.items() if turns and slot <= self.slot]
        return sum(won[slot] for slot in slots) / (self.slot - min(slots) + 1) if slots else 0

    def forward(self, transaction):
        lost, self.drop_next = self.drop_next or self.random.random() < self.drop, False
        if not lost:
            self.after(self._travel_s(), self._arrive, transaction)

    def forward_bundle(self, transactions):
        if self.heads[transactions[0].run].turns == transactions[0].first_turn:
            self.after(self._travel_s(), self._bundle_arrives, transactions)

    def _travel_s(self):
        return self.profile.leader_delay_s + self.random.random() * self.profile.jitter_s

    def _arrive(self, transaction):
        if transaction.slot is None and transaction not in self._waiting:
            rank = (self._priority_fee(transaction) + 2_500) * 10**6 // transaction.cost
            self.runs[transaction.run].cancelled |= self.runs[transaction.run].cancels_at_first_turn
            self._waiting[transaction] = rank, self.random.random()
            self._run_batch([transaction])

    def _bundle_arrives(self, bundle):
        if self.takes_bundles and self._error(bundle[0]) is None and self._fits(bundle):
            for transaction in bundle:
                self._execute(transaction)

    def _end_slot(self):
        self.slot += 1
        self.heads = {at: run.head() for at, run in self.runs.items()}
        for listener in list(self.on_slot):
            listener()
        self._used.clear()
        self._waiting = {t: r for t, r in self._waiting.items() if t.last_height > self.slot}
        ranked = sorted(self._waiting, key=self._waiting.get, reverse=True)
        for start in range(0, len(ranked), BATCH):
            self._run_batch(ranked[start : start + BATCH])
        self.after(self.profile.slot_s, self._end_slot)

    def _run_batch(self, offered):
        """As on Agave: reserved together at their requested cost; the rest wait for a slot."""
        batch = []
        for transaction in offered:
            if transaction.price >= self.floor and self._fits([*batch, transaction]):
                batch.append(transaction)
        for transaction in batch:
            del self._waiting[transaction]
            if self.runs[transaction.run].front_run and self._error(transaction) is None:
                price = transaction.price + 1
                self._execute(replace(transaction, signer=address("front-runner"), price=price))
            self._execute(transaction)

    def _fits(self, batch):
        last, limit = batch[-1], self.profile.account_limit
        return self._used[None] + sum(t.cost for t in batch) <= self.profile.block_limit and all(
            self._used[key] + sum(t.cost for t in batch if key in (t.signer, t.run)) <= limit
            for key in (last.signer, last.run)
        )

    def _error(self, transaction):
        run = self.runs[transaction.run]
        if run.cancelled or run.turns >= run.length:
            return ProgramError.INVALID_STATE
        if transaction.first_turn != run.turns:
            return ProgramError.STALE_TURN
        return ProgramError.CORE_ERROR if run.turns == run.failing_turn else None

    def _priority_fee(self, transaction):
        return -(-transaction.price * transaction.compute_limit // 10**6)

    def _execute(self, transaction):
        if transaction.slot is not None:
            return
        run, books = self.runs[transaction.run], self.books[transaction.signer]
        transaction.slot, transaction.error = self.slot + 1, self._error(transaction)
        spent = transaction.fee = self.base_fee + self._priority_fee(transaction)
        units, earned = FAILURE_UNITS, 0
        if transaction.error is None:
            spent += transaction.tip
            units = sum(run.units_of(run.turns + n) for n in range(transaction.turn_count))
            earned = run.reward * transaction.turn_count * self.pays
            run.turns, run.last_slot = run.turns + transaction.turn_count, transaction.slot
            books.turns += transaction.turn_count
            self.turns_by_slot[transaction.slot][transaction.signer] += transaction.turn_count
        else:
            books.wasted += spent
            books.failures += 1
        for key in (None, transaction.signer, transaction.run):
            self._used[key] += units + 2_000
        transaction.net = earned - spent
        books.spent += spent
        books.profit += transaction.net
        books.entries.append(transaction)


class Rival:
    """Keeps `depth` turns in flight beyond the head that it last saw. At a depth of 1 it is eager.

    With `falling` prices it can keep a backlog at the leader; with flat ones it must pace itself.
    """

    def __init__(self, world, run, price, depth=1, *, falling=True):
        self.wallet = address(f"rival {len(world.on_slot)}")
        self._world, self._run, self._price, self._depth = world, run, price, depth
        self._step = 2 if falling and depth > 1 else 0
        self._gap_s = 1.05 * world.profile.jitter_s if falling else world.profile.slot_s / 8
        self._sent, self._next_turn, self._rung, self._send_at = [], 0, 0, 0.0
        self._draining = False
        world.on_slot.append(self._see)

    def leave(self):
        self._world.on_slot.remove(self._see)

    def _see(self):
        world = self._world
        turns = world.heads[self._run].turns
        self._draining |= any(t.error and t.first_turn >= turns for t in self._sent)
        self._sent = [t for t in self._sent if t.slot is None and t.first_turn >= turns]
        if not self._sent:
            self._next_turn, self._rung, self._draining = turns, 0, False
        self._next_turn = max(self._next_turn, turns)
        self._send_at = max(self._send_at, world.now + 2 * world.profile.client_delay_s)
        while self._next_turn < turns + self._depth and not self._draining and self._rung < 200:
            price = self._price - self._rung * self._step
            sent = Transaction(self.wallet, self._run, self._next_turn, 1, price, world.slot + 150)
            world.after(self._send_at - world.now, world.forward, sent)
            self._sent.append(sent)
            self._next_turn += 1
            self._rung += bool(self._step)
            self._send_at += self._gap_s
