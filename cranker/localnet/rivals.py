"""Other crankers. They know the stand-in's sections, and pay real fees like anyone."""

from collections.abc import Collection
from functools import partial

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.clock import monotonic
from cranker.curta import RunHead, RunState
from cranker.localnet.blocks import Block
from cranker.localnet.books import turn_calls
from cranker.localnet.cluster import Cluster
from cranker.localnet.leader import BlockSpace
from cranker.localnet.stage import Stage, head_bytes, run_head
from cranker.localnet.standin.oracle import upcoming_turns
from cranker.localnet.standin.program import PROGRAM_ID
from cranker.localnet.tactics import Contender, Fate, Race, Tactics
from cranker.localnet.transactions import MAX_COMPUTE_UNITS, Parsed, sign

KINDS = ("eager", "pipelining", "streaming", "escalating", "front-runner")


class Racer:
    """Sees each slot as it ends, and signs and sends what its tactics call for."""

    def __init__(
        self,
        cluster: Cluster,
        stage: Stage,
        key: Keypair,
        runs: Collection[Pubkey] | None,
        tactics: Tactics,
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._key = key
        self._depth = tactics.depth
        self._contender = Contender(tactics, cluster.profile)
        self._joins_new_runs = runs is None
        if runs is None:
            runs = [at for at in cluster.bank.block.accounts() if run_head(cluster.bank.block, at)]
        self._races: dict[Pubkey, Race[Parsed]] = {run: Race() for run in runs}
        self._nonce = 0

    def start(self) -> None:
        self._cluster.on_block.append(self._see)

    def stop(self) -> None:
        self._cluster.on_block.remove(self._see)

    def _see(self, block: Block) -> None:
        if self._joins_new_runs:
            for address in block.writes.keys() - self._races.keys():
                if head_bytes(block, address):
                    self._races[address] = Race()
        for run, race in list(self._races.items()):
            head = run_head(block, run)
            if head and head.state is RunState.RUNNING and head.model in self._stage.models:
                fate = partial(self._fate, block)
                self._contender.review(race, monotonic(), head.turns, fate)
                self._send(race, block, run, head)
            elif self._joins_new_runs and run not in block.writes:
                # Not in the block that ended the run, which may yet be abandoned.
                del self._races[run]

    def _fate(self, block: Block, parsed: Parsed) -> Fate:
        chain = self._cluster.chain
        if landed := chain.find(parsed.signature, block):
            return Fate.FAILED if landed.error else Fate.WON
        return Fate.PENDING if chain.is_recent(parsed.blockhash, block) else Fate.FAILED

    def _send(self, race: Race[Parsed], block: Block, run: Pubkey, head: RunHead) -> None:
        model = self._stage.models[head.model]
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

        def send(turn: int, price: int, at_s: float) -> Parsed:
            instructions = [*_budget(price), turns[turn - head.turns]]
            parsed = sign(instructions, [self._key], block.ancestor(1).hash)
            self._cluster.forward(parsed, at_s)
            return parsed

        self._contender.send(race, monotonic(), head.turns, len(turns), send)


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


def _budget(price: int) -> list[Instruction]:
    return [set_compute_unit_limit(MAX_COMPUTE_UNITS), set_compute_unit_price(price)]


def _copy_of_turn(accounts: tuple[Pubkey, ...], data: bytes, cranker: Pubkey) -> Instruction:
    metas = [AccountMeta(cranker, True, True), AccountMeta(accounts[1], False, True)]
    return Instruction(
        PROGRAM_ID, data, metas + [AccountMeta(a, False, False) for a in accounts[2:]]
    )
