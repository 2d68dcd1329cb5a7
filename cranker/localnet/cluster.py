"""The slot loop: keeps to the wall clock, lets the leader take, and publishes each block."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, filterfalse
from random import Random

from solders.hash import Hash

from cranker.clock import monotonic, unix_time
from cranker.localnet.bank import Bank
from cranker.localnet.blocks import Block, Chain
from cranker.localnet.books import Bookkeeper, tip_lamports
from cranker.localnet.faults import ClusterFaults
from cranker.localnet.leader import TAKES_PER_SLOT, BlockSpace, Offer, Queue
from cranker.localnet.network import Network
from cranker.localnet.population import Leader
from cranker.localnet.profiles import Profile
from cranker.localnet.runtime import Runtime
from cranker.localnet.transactions import Parsed

_BUNDLE_LIFE_BLOCKS = 2
_BUNDLE_RANK_SCALE = 1_000  # a bundle's rank is finer than a transaction's
_TIMER_GRAIN_S = 0.001  # uvloop rounds a shorter wait down to none, and the leader would spin


@dataclass(frozen=True, slots=True)
class ForkOrder:
    """A wish that a coming block be abandoned."""

    with_turns: bool
    retry: bool
    dead_slot: asyncio.Future[int]


class Cluster:
    def __init__(self, profile: Profile, seed: int) -> None:
        self.profile = profile
        self.seed = seed
        self.faults = ClusterFaults()
        self.runtime = Runtime()
        # Whatever the seed, each start is a new cluster, and no client may take it for the last.
        self.chain = Chain(profile, Hash(os.urandom(32)), int(unix_time()))
        self.chain.rooted.update(self.runtime.builtins)
        self.bookkeeper = Bookkeeper()
        self.counts: Counter[str] = Counter()
        self.tpu_addresses: dict[int, str] = {}  # by `Leader.address`, where they take QUIC
        self.fork_orders: list[ForkOrder] = []
        self.on_block: list[Callable[[Block], None]] = []  # and again as a skipped window ends
        self.on_take: list[Callable[[], None]] = []
        self.before_execution: list[Callable[[Parsed, BlockSpace], None]] = []
        self._bundles: Queue[Sequence[Parsed]] = Queue(self.random("bundle ties"))
        self._gets_bundles = False
        self._schedule = self.random("schedule")
        self._block_ended = asyncio.Event()
        self._wake = asyncio.Event()
        self.bank = self._begin(self.chain.head, self.chain.head.slot + 1)
        self._first_slot = self.bank.block.slot
        self.network = Network(profile, seed, self._accepts, self._first_slot, monotonic())

    def random(self, purpose: str) -> Random:
        """A stream for each purpose, so that one fault's draws do not move another's."""
        return Random(f"{self.seed} {purpose}")

    def simulator(self, view: Block) -> Bank:
        return Bank(self.chain, self.runtime, view, view)

    def forward(
        self,
        parsed: Parsed,
        sent_s: float | None = None,
        *,
        to: Leader | None = None,
        direct: bool = False,
    ) -> None:
        """Send a verified transaction as a node does, or `to` one leader of `network.schedule`.

        It leaves now, or at a monotonic time. One that came `direct` is at that leader's port.
        """
        head, terms = self.chain.head, parsed.terms
        hashed_at = self.chain.hash_height(parsed.blockhash, head)
        if hashed_at is None:
            return
        # A blockhash ages with the parent's height, so it lasts one block past the quoted one.
        last_height = hashed_at + self.profile.blockhash_life_blocks + 1
        offer = Offer(
            parsed.signature,
            parsed,
            terms.rank,
            terms.price,
            terms.requested_cost,
            parsed.writable,
            last_height,
        )
        sent_s = monotonic() if sent_s is None else sent_s
        if to and direct:
            self.network.arrive(to, offer, sent_s)
        elif to:
            self.network.send_to(to, offer, sent_s)
        else:
            self.network.send(offer, sent_s)
        self._wake.set()

    def forward_bundle(self, bundle: Sequence[Parsed]) -> None:
        units = max(1, sum(parsed.terms.compute_limit for parsed in bundle))
        tip = sum(map(tip_lamports, bundle))
        priority = sum(parsed.terms.priority_lamports for parsed in bundle)
        offer = Offer(
            key=tuple(parsed.signature for parsed in bundle),
            item=bundle,
            rank=tip * 10**6 * _BUNDLE_RANK_SCALE // units,
            price=(tip + priority) * 10**6 // units,
            requested_cost=sum(parsed.terms.requested_cost for parsed in bundle),
            writable={key for parsed in bundle for key in parsed.writable},
            last_height=self.bank.block.height + _BUNDLE_LIFE_BLOCKS,
        )
        travel_s = self.network.links.travel_s(self.network.leader)
        self._bundles.send(offer, monotonic() + travel_s)
        self._gets_bundles = True

    async def next_block(self) -> Block:
        await self._block_ended.wait()
        return self.chain.head

    async def confirmation(self) -> None:
        """Keep the working block alive, and wait until it is confirmed."""
        self.bank.may_die = False
        slot = self.bank.block.slot
        while self.chain.head.ancestor(1).slot < slot:
            await self.next_block()

    async def run(self) -> None:
        schedule = self.network.schedule
        origin_s = monotonic() - schedule.start_s(self._first_slot)
        while True:
            slot = self.bank.block.slot
            start_s, slot_s = origin_s + schedule.start_s(slot), schedule.slot_s(slot)
            space = self.network.space
            # Only bundles and listeners need the leader to look up when nothing has arrived.
            takes = TAKES_PER_SLOT if self._gets_bundles or self.on_take else 1
            for take in range(1, takes + 1):
                await self._take_bundles(space)
                await self._take_transactions(space)
                while await self._work_before(start_s + take * slot_s / takes):
                    await self._take_transactions(space)
            # A starved process skips the slots that it missed, rather than rush through them.
            missed = max(0, int((monotonic() - start_s - slot_s) / self.profile.slot_s))
            self.counts["late_slots"] += missed
            slot += 1 + missed
            while self._schedule.random() < self.profile.skipped_share:
                slot += 1
            self._end_block(slot)
            if slot < self.bank.block.slot:
                await self._sit_out(slot, origin_s)

    async def _sit_out(self, first_slot: int, origin_s: float) -> None:
        """Let skipped windows pass, up to the slot of the working block."""
        for slot in range(first_slot + 1, self.bank.block.slot + 1):
            await self._work_before(origin_s + self.network.schedule.start_s(slot))
            self.network.begin(slot, monotonic())
        for listener in self.on_block:
            listener(self.chain.head)

    async def _work_before(self, end_s: float) -> bool:
        """Wait until the leader has something new to take, or until `end_s`."""
        await asyncio.sleep(0)  # a leader that is behind must still let the nodes answer
        while (now_s := monotonic()) < end_s:
            if self.network.deliver(now_s):
                return True
            self._wake.clear()
            wait_s = max(_TIMER_GRAIN_S, min(end_s, self.network.next_event_s) - now_s)
            timer = asyncio.get_running_loop().call_later(wait_s, self._wake.set)
            await self._wake.wait()
            timer.cancel()
        return False

    async def _take_bundles(self, space: BlockSpace) -> None:
        now_s, floor = monotonic(), self.faults.price_floor
        rank_floor = self.network.leader.rank_floor * _BUNDLE_RANK_SCALE
        for bundle in self._bundles.take(now_s, self.bank.block.height, space, floor, rank_floor):
            self._process_bundle(bundle, space)
            await asyncio.sleep(0)

    async def _take_transactions(self, space: BlockSpace) -> None:
        for listener in self.on_take:
            listener()
        bank, now_s, floor = self.bank, monotonic(), self.faults.price_floor
        for parsed in self.network.take(now_s, bank.block.height, floor):
            self._announce(parsed, space)
            bank.process(parsed, self.faults, space)
            await asyncio.sleep(0)  # a full take is long enough to hold up replies

    def _process_bundle(self, bundle: Sequence[Parsed], space: BlockSpace) -> None:
        for parsed in bundle:
            self._announce(parsed, space)
        executions = self.bank.execute_all(bundle, self.faults)
        self.counts["bundles_landed" if executions else "bundles_lost"] += 1
        for parsed, execution in zip(bundle, executions, strict=False):
            self.bank.commit(parsed, execution, space)

    def _accepts(self, parsed: Parsed) -> bool:
        return self.bank.accepts(parsed, self.faults)

    def _announce(self, parsed: Parsed, space: BlockSpace) -> None:
        for listener in self.before_execution:
            listener(parsed, space)

    def _end_block(self, next_slot: int) -> None:
        bank, block = self.bank, self.bank.block
        if floor := self.faults.price_floor:
            block.least_price = min(floor, block.least_price or floor)
        if bank.parent is not self.chain.head:
            self.bookkeeper.undo(self.chain.head.slot)
        self.bookkeeper.add(bank.entries, bank.ties)
        self.chain.publish(block)
        led_slot = next(filterfalse(self.network.schedule.is_skipped, count(next_slot)))
        self.bank = self._begin(bank.parent if self._abandon(bank) else block, led_slot)
        self.network.begin(next_slot, monotonic())
        for listener in self.on_block:
            listener(block)
        self._block_ended.set()
        self._block_ended = asyncio.Event()

    def _abandon(self, bank: Bank) -> bool:
        """Decide whether the next leader builds beside this block instead of on it."""
        if not bank.may_die:
            return False
        has_turns = any(entry.turns_won for entry in bank.entries)
        if self.fork_orders and (has_turns or not self.fork_orders[0].with_turns):
            order = self.fork_orders.pop(0)
            order.dead_slot.set_result(bank.block.slot)
            retry = order.retry
        elif self._schedule.random() < self.faults.dead_forks:
            retry = self.faults.retry_forked
        else:
            return False
        self.counts["dead_forks"] += 1
        if retry:
            for parsed in bank.committed:
                self.forward(parsed)
        return True

    def _begin(self, parent: Block, slot: int) -> Bank:
        block = self.chain.begin(parent, slot, int(unix_time()))
        return Bank(self.chain, self.runtime, block, parent)
