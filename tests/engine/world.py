"""A seeded cluster with no sockets and no clock: minutes of it take a second.

Its leaders, links and rivals are the localnet's. Only accounts and the program are modelled here.
"""

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from solders.pubkey import Pubkey

from cranker.curta import ProgramError, RunState
from cranker.localnet.leader import Offer
from cranker.localnet.network import Network
from cranker.localnet.profiles import profile_named
from cranker.localnet.tactics import Contender, Fate, Race, Tactics, tactics_of
from tests.engine.makers import FULL_TURN_UNITS, address, head
from tests.engine.stalls import Stalls

BASE_FEE = 5_000
FAILURE_UNITS = 3_000
TRANSFER_UNITS = 150
RENT = 650_240


@dataclass(eq=False)
class Transaction:
    signer: Pubkey
    run: Pubkey | None  # None, with no turns: funding
    first_turn: int
    turn_count: int
    price: int
    last_height: int
    compute_limit: int = 1_400_000
    tip: int = 0
    transfers: tuple[tuple[Pubkey, int], ...] = ()  # from the signer, after its turns
    owner: Pubkey | None = None  # whose books it counts in; the signer's unless given
    slot: int | None = None
    error: int | str | None = None
    fee: int = 0
    net: int = 0  # rewards less fee and tip; transfers stay with the owner

    def __post_init__(self):
        self.owner = self.owner or self.signer

    @property
    def cost(self):
        return self.compute_limit + 7_000

    @property
    def writable(self):
        return {self.signer, self.run, *(to for to, _ in self.transfers)} - {None}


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
    pays: bool = True
    gifts: int = 0  # lamports added to its budget
    failing_turn: int | None = None  # on the chain only: no rehearsal foresees it
    stretches: tuple = ()  # units, each for 150 turns, over and over

    def units_of(self, turn):
        if self.stretches:
            return self.stretches[turn // 150 % len(self.stretches)]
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
            budget_deposited=10**12 + self.gifts,
        )


@dataclass
class Books:
    turns: int = 0
    profit: int = 0
    spent: int = 0
    wasted: int = 0  # on turns that failed, and on funding
    failures: int = 0  # of turns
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
    def __init__(self, profile="classic", seed=0, *, drop=0.0, floor=0, stalled=0.0, **overrides):
        """The cluster, and apart from it each cranker, stands still for a `stalled` share."""
        self.profile = profile_named(profile, **overrides)
        self.random = Random(seed)
        self.drop, self.floor = drop, floor
        self.drop_next = False
        self.next_epoch_slot = None
        self.base_fee = BASE_FEE
        self.pays = self.bundles_up = self.takes_bundles = True
        self.now = 1_000_000.0
        self.stalled, self._stalls = stalled, Stalls(stalled, f"{seed} stalls", self.now)
        self.slot = self.block_slot = 1_000  # the last that ended, and the last with a block
        self.runs = {}
        self.heads = {}  # as of the last slot that ended
        self.rent = RENT
        self.lamports = {}  # the working state; a signer that is not here can pay anything
        self.balances = {}  # the same, as of the last slot that ended
        self.books = defaultdict(Books)
        self.turns_by_slot = defaultdict(Counter)
        self.on_slot = []
        self.network = Network(self.profile, seed, self._accepts, self.slot + 1, self.now)
        self._skipped_s = 0.0  # the network's time stands still in a skip
        self._agenda = []
        self._order = count()
        self._slot_due_at = self.now
        self._end_slot_when_due()

    def open_run(self, reward=20_000, length=10**6, units=FULL_TURN_UNITS, opener=None, **traits):
        at = address(f"run {len(self.runs)}")
        self.runs[at] = ChainRun(reward, length, units, opener or address("opener"), **traits)
        self.heads[at] = self.runs[at].head()
        return at

    def after(self, delay_s, call, *arguments):
        """Work for the cluster."""
        self.at(self._stalls.after(self.now + delay_s), call, *arguments)

    def at(self, time, call, *arguments):
        heapq.heappush(self._agenda, (time, next(self._order), call, arguments))

    def play(self, slots):
        end = self.slot + slots
        while self.slot < end:
            network_s = self.network.next_event_s
            if network_s + self._skipped_s < self._agenda[0][0]:
                self.now = max(self.now, network_s + self._skipped_s)
                if self.network.deliver(network_s):
                    self._take(network_s)
            else:
                self.now, _, call, arguments = heapq.heappop(self._agenda)
                call(*arguments)

    def skip(self, seconds):
        """Let time pass with no slots, as if the cluster stood still."""
        self._agenda = [(at + seconds, *rest) for at, *rest in self._agenda]
        self.now += seconds
        self._skipped_s += seconds
        self._slot_due_at += seconds

    def rate(self, *signers):
        """Turns a slot, from these owners' first turn until now."""
        won = {s: sum(t[each] for each in signers) for s, t in self.turns_by_slot.items()}
        slots = [slot for slot, turns in won.items() if turns and slot <= self.slot]
        return sum(won[slot] for slot in slots) / (self.slot - min(slots) + 1) if slots else 0

    def forward(self, transaction, to=None):
        """One copy through a node, or over QUIC `to` a leader of `network.schedule`."""
        lost, self.drop_next = self.drop_next or self.random.random() < self.drop, False
        if lost:
            return
        sent = transaction
        rank = (self._priority_fee(sent) + 2_500) * 10**6 // sent.cost
        offer = Offer(sent, sent, rank, sent.price, sent.cost, sent.writable, sent.last_height)
        if to:
            arrives_at = self._stalls.after(self.now + to.distance_s)
            self.network.arrive(to, offer, arrives_at - self._skipped_s)
        else:
            self.network.send(offer, self.now - self._skipped_s)

    def forward_bundle(self, transactions):
        first = transactions[0]
        if not first.run or self.heads[first.run].turns == first.first_turn:
            travel_s = self.network.links.travel_s(self.network.leader)
            self.after(travel_s, self._bundle_arrives, transactions)

    def _accepts(self, transaction):
        if run := self.runs.get(transaction.run):
            run.cancelled |= run.cancels_at_first_turn
        return self._can_run(transaction)

    def _can_run(self, transaction):
        left = self.lamports.get(transaction.signer, math.inf) - self._fee(transaction)
        return transaction.slot is None and (left == 0 or left >= self.rent)

    def _bundle_arrives(self, bundle):
        cost = sum(each.cost for each in bundle)
        fits = self.network.space.fits(cost, set().union(*(each.writable for each in bundle)))
        rank = sum(each.tip for each in bundle) * 10**6 // cost
        taken = self.takes_bundles and fits and rank >= self.network.leader.rank_floor
        if taken and self._error(bundle[0]) is None and self._all_can_pay(bundle):
            for transaction in bundle:
                self._execute(transaction)

    def _all_can_pay(self, bundle):
        lamports = dict(self.lamports)
        for transaction in bundle:
            left = lamports.get(transaction.signer, math.inf) - self._fee(transaction)
            after, error = self._moves(transaction, lamports)
            if error or (left != 0 and left < self.rent):
                return False
            lamports.update(after)
        return True

    def _end_slot(self):
        self.slot += 1
        schedule = self.network.schedule
        if not schedule.is_skipped(self.slot):
            self.block_slot = self.slot
            self.heads = {at: run.head() for at, run in self.runs.items()}
            self.balances = dict(self.lamports)
        if not schedule.is_skipped(self.slot + 1):  # a slot with no leader is not announced
            for listener in list(self.on_slot):
                listener()
        self.network.begin(self.slot + 1, self.now - self._skipped_s)
        self._take(self.now - self._skipped_s)
        self._end_slot_when_due()

    def _end_slot_when_due(self):
        self._slot_due_at += self.network.schedule.slot_s(self.slot + 1)
        self.after(max(0, self._slot_due_at - self.now), self._end_slot)

    def _take(self, network_s):
        for transaction in self.network.take(network_s, self.slot + 1, self.floor):
            run = self.runs.get(transaction.run)
            if run and run.front_run and self._error(transaction) is None:
                thief = address("front-runner")
                copy = replace(transaction, signer=thief, owner=thief, transfers=())
                self._execute(replace(copy, price=transaction.price + 1))
            self._execute(transaction)

    def _error(self, transaction):
        if transaction.run is None:
            return None
        run = self.runs[transaction.run]
        if run.cancelled or run.turns >= run.length:
            return ProgramError.INVALID_STATE
        if transaction.first_turn != run.turns:
            return ProgramError.STALE_TURN
        return ProgramError.CORE_ERROR if run.turns == run.failing_turn else None

    def _priority_fee(self, transaction):
        return -(-transaction.price * transaction.compute_limit // 10**6)

    def _fee(self, transaction):
        return self.base_fee + self._priority_fee(transaction)

    def _reward(self, transaction):
        run = self.runs.get(transaction.run)
        return run.reward * transaction.turn_count * (self.pays and run.pays) if run else 0

    def _moves(self, transaction, lamports):
        """The balances that it leaves if its turns succeed, or else why its transfers fail."""
        signer, after = transaction.signer, {}
        paid = transaction.tip + sum(amount for _, amount in transaction.transfers)
        if signer in lamports:
            earned = self._reward(transaction)
            after[signer] = lamports[signer] - self._fee(transaction) + earned - paid
            if after[signer] < 0:
                return {}, "InsufficientFunds"
        for to, amount in transaction.transfers:
            after[to] = after.get(to, lamports.get(to, 0)) + amount
        if any(0 < left < self.rent for left in after.values()):
            return {}, "InsufficientFundsForRent"
        return after, None

    def _execute(self, transaction):
        if not self._can_run(transaction):
            return
        run, books = self.runs.get(transaction.run), self.books[transaction.owner]
        turns, error = transaction.turn_count, self._error(transaction)
        units, after = FAILURE_UNITS, {}
        if error is None:
            units = sum(run.units_of(run.turns + n) for n in range(turns))
            units += TRANSFER_UNITS * len(transaction.transfers)
            after, error = self._moves(transaction, self.lamports)
        self.network.space.charge(units + 2_000, transaction.writable)
        transaction.slot, transaction.error = self.slot + 1, error
        spent = transaction.fee = self._fee(transaction)
        earned = 0
        if error is None:
            spent, earned = spent + transaction.tip, self._reward(transaction)
            self.lamports.update(after)
        elif transaction.signer in self.lamports:
            self.lamports[transaction.signer] -= spent
        if run and error is None:
            run.turns, run.last_slot = run.turns + turns, transaction.slot
            books.turns += turns
            self.turns_by_slot[transaction.slot][transaction.owner] += turns
        else:
            books.wasted += spent
            books.failures += run is not None
        transaction.net = earned - spent
        books.spent += spent
        books.profit += transaction.net
        books.entries.append(transaction)


class Rival:
    """Keeps `depth` turns in flight beyond the head that it last saw. At a depth of 1 it is eager.

    With `falling` prices it can keep a backlog at the leader; with flat ones it must pace itself.
    Or it is a `kind` of the localnet's: "streaming" keeps ten turns out, 30 ms apart.
    """

    def __init__(self, world, run, price, depth=1, *, falling=True, kind=None, max_price=0):
        self.wallet = address(f"rival {len(world.on_slot)}")
        self._world, self._run, self._race = world, run, Race()
        profile = world.profile
        if kind:
            tactics = tactics_of(kind, profile, price, max_price)
        else:
            gap_s = 1.05 * profile.jitter_s if falling else profile.slot_s / 8
            falls = falling and depth > 1
            tactics = Tactics(price, max_price, depth, gap_s, falls, profile.leaders_rotate)
        self._contender = Contender(tactics, profile)
        world.on_slot.append(self._see)

    def leave(self):
        self._world.on_slot.remove(self._see)

    def _see(self):
        world, run = self._world, self._world.runs[self._run]
        turns = world.heads[self._run].turns
        left = 0 if run.cancelled else run.length - turns
        self._contender.review(self._race, world.now, turns, self._fate)
        self._contender.send(self._race, world.now, turns, left, self._send)

    def _fate(self, sent):
        if sent.slot is None:
            return Fate.PENDING if self._world.slot < sent.last_height else Fate.FAILED
        return Fate.FAILED if sent.error else Fate.WON

    def _send(self, turn, price, at_s):
        world = self._world
        sent = Transaction(self.wallet, self._run, turn, 1, price, world.slot + 150)
        world.after(at_s - world.now, world.forward, sent)
        return sent
