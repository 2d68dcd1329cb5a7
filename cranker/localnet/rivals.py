"""Other crankers. They know the stand-in's sections, and pay real fees like anyone."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.localnet.blocks import Block
from cranker.localnet.books import turn_calls
from cranker.localnet.cluster import Cluster
from cranker.localnet.leader import BlockSpace
from cranker.localnet.stage import Stage, head_bytes, run_head
from cranker.localnet.standin.oracle import upcoming_turns
from cranker.localnet.standin.program import PROGRAM_ID
from cranker.localnet.transactions import MAX_COMPUTE_UNITS, Parsed, sign

KINDS = ("eager", "pipelining", "escalating", "front-runner")

# Two micro-lamports are the least step that always changes a full turn's rank.
_LADDER_STEP = 2
_LADDER_RUNGS = 200
_LEAST_RAISE = 100


@dataclass(slots=True)
class _Race:
    """One rival's state on one run."""

    in_flight: list[tuple[int, Parsed]] = field(default_factory=list)  # with each one's turn
    next_turn: int = 0
    rung: int = 0
    next_send_s: float = 0.0
    draining: bool = False


class Racer:
    """Sees each slot as it ends, and keeps `depth` turns in flight beyond the head that it saw.

    Above a depth of one, its price falls a little with each turn so that the leader keeps its
    order; at the foot of that ladder, or after a turn that came early, it lets all land first.
    """

    def __init__(
        self,
        cluster: Cluster,
        stage: Stage,
        key: Keypair,
        runs: Collection[Pubkey] | None,
        *,
        price: int,
        max_price: int,
        depth: int,
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._key = key
        self._price = price
        self._max_price = max_price
        self._depth = depth
        self._joins_new_runs = runs is None
        if runs is None:
            runs = [at for at in cluster.bank.block.accounts() if run_head(cluster.bank.block, at)]
        self._races = {run: _Race() for run in runs}
        self._nonce = 0

    def start(self) -> None:
        self._cluster.on_block.append(self._see)

    def stop(self) -> None:
        self._cluster.on_block.remove(self._see)

    def _see(self, block: Block) -> None:
        if self._joins_new_runs:
            for address in block.writes.keys() - self._races.keys():
                if head_bytes(block, address):
                    self._races[address] = _Race()
        for run, race in list(self._races.items()):
            head = run_head(block, run)
            if head and head.state is RunState.RUNNING and head.model in self._stage.models:
                self._review(race, block, head)
                self._send(race, block, run, head)
            elif self._joins_new_runs and run not in block.writes:
                # Not in the block that ended the run, which may yet be abandoned.
                del self._races[run]

    def _review(self, race: _Race, block: Block, head: RunHead) -> None:
        chain, unresolved, lost = self._cluster.chain, [], False
        for turn, parsed in race.in_flight:
            landed = chain.find(parsed.signature, block)
            if landed is None and chain.is_recent(parsed.blockhash, block):
                unresolved.append((turn, parsed))
            elif landed is None or landed.error:
                race.draining |= turn >= head.turns
                lost |= turn < head.turns
        if lost:
            self._price = min(self._max_price, max(2 * self._price, _LEAST_RAISE))
        race.in_flight = unresolved
        if all(turn < head.turns for turn, _ in unresolved):
            race.next_turn, race.rung, race.draining = head.turns, 0, False
        race.next_turn = max(race.next_turn, head.turns)

    def _send(self, race: _Race, block: Block, run: Pubkey, head: RunHead) -> None:
        model, profile = self._stage.models[head.model], self._cluster.profile
        affordable = head.budget_remaining // max(1, head.next_turn_cost)
        self._nonce += 1
        turns = upcoming_turns(
            model,
            run,
            head_bytes(block, run) or b"",
            min(self._depth, affordable),
            cranker=self._key.pubkey(),
            nonce=self._nonce,
            version=self._stage.program_version,
        )
        # The news takes one delay to reach it, and its transaction another to reach a node.
        race.next_send_s = max(race.next_send_s, time.monotonic() + 2 * profile.client_delay_s)
        for instruction in turns[race.next_turn - head.turns :]:
            if race.draining or race.rung > _LADDER_RUNGS:
                return
            budget = _budget(self._price_at(race.rung))
            parsed = sign([*budget, instruction], [self._key], block.ancestor(1).hash)
            self._cluster.forward(parsed, race.next_send_s)
            race.in_flight.append((race.next_turn, parsed))
            race.next_turn += 1
            if self._depth > 1:
                race.rung += 1
                race.next_send_s += 1.05 * profile.jitter_s  # so that none overtakes another

    def _price_at(self, rung: int) -> int:
        if self._depth == 1:
            return self._price
        return max(self._price, _LADDER_RUNGS * _LADDER_STEP) - rung * _LADDER_STEP


class FrontRunner:
    """Has the leader's ear: copies each turn that would succeed, and lands just before it."""

    def __init__(self, cluster: Cluster, key: Keypair, runs: Collection[Pubkey] | None) -> None:
        self._cluster = cluster
        self._key = key
        self._runs = None if runs is None else set(runs)

    def start(self) -> None:
        self._cluster.before_execution.append(self._cut_in)

    def stop(self) -> None:
        self._cluster.before_execution.remove(self._cut_in)

    def _cut_in(self, victim: Parsed, space: BlockSpace) -> None:
        copies = [
            _copy_of_turn(call.accounts, call.data, self._key.pubkey())
            for call in turn_calls(victim)
            if self._runs is None or call.accounts[1] in self._runs
        ]
        if not copies:
            return
        bank = self._cluster.bank
        budget = _budget(min(victim.terms.price + 1, 2**63))
        parsed = sign([*budget, *copies], [self._key], bank.parent.ancestor(1).hash)
        for execution in bank.execute_all([parsed], self._cluster.faults):
            bank.commit(parsed, execution, space)


def pipeline_depth(cluster: Cluster) -> int:
    """Two slots of full turns, and two for the time that news and sends take."""
    return 2 * (cluster.profile.account_limit // MAX_COMPUTE_UNITS) + 2


def _budget(price: int) -> list[Instruction]:
    return [set_compute_unit_limit(MAX_COMPUTE_UNITS), set_compute_unit_price(price)]


def _copy_of_turn(accounts: tuple[Pubkey, ...], data: bytes, cranker: Pubkey) -> Instruction:
    metas = [AccountMeta(cranker, True, True), AccountMeta(accounts[1], False, True)]
    return Instruction(
        PROGRAM_ID, data, metas + [AccountMeta(a, False, False) for a in accounts[2:]]
    )
