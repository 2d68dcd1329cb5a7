"""Everyone on the cluster who is not a cranker: the faucet, publishers and openers.

Their transactions are real, but go straight into the working block, past the leader's queue.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from solders.compute_budget import set_compute_unit_limit
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.system_program import TransferParams, transfer

from cranker import curta
from cranker.curta import RunHead, RunState
from cranker.localnet.accounts import Stored, Writes, rent_exempt_lamports
from cranker.localnet.blocks import Block
from cranker.localnet.cluster import Cluster
from cranker.localnet.standin import runs
from cranker.localnet.standin.models import (
    REFERENCE_REWARD,
    StandinModel,
    config_accounts,
    standin_model,
)
from cranker.localnet.standin.program import PROGRAM_ID, known_keypair, program_accounts
from cranker.localnet.transactions import MAX_COMPUTE_UNITS, Parsed, sign

_TREASURY_LAMPORTS = 10**18
_REOPENABLE_RUNS = 1_000


class LocalnetError(Exception):
    """The cluster could not do what was asked."""


@dataclass(frozen=True, slots=True)
class RunOrder:
    model: str | StandinModel = "quick"
    max_tokens: int = 2
    reward: int = REFERENCE_REWARD
    budget: int | None = None  # None: exactly enough
    opener: Keypair | None = None  # None: the localnet's own
    prompt: str = runs.PROMPT
    seed: int = 0


class Stage:
    def __init__(self, cluster: Cluster) -> None:
        self.faucet = known_keypair("faucet")
        self.opener = known_keypair("opener")
        self.models: dict[Pubkey, StandinModel] = {}
        self.program_version = 1
        self._cluster = cluster
        self._serial = count()
        self._random = cluster.random("keys")
        self._open: dict[Pubkey, tuple[Keypair, Keypair]] = {}  # the run's key, and its opener's
        self._closed: deque[Keypair] = deque(maxlen=_REOPENABLE_RUNS)
        rooted = cluster.chain.rooted
        for address, account in (program_accounts() | config_accounts()).items():
            rooted[address] = Stored.of(account)
        for key in (self.faucet, self.opener):
            rooted[key.pubkey()] = Stored(_TREASURY_LAMPORTS)

    def new_key(self) -> Keypair:
        return Keypair.from_seed(self._random.randbytes(32))

    def execute(
        self,
        instructions: Sequence[Instruction],
        signers: Sequence[Keypair],
        pretend: Writes | None = None,
    ) -> Parsed:
        """Commit a transaction that succeeds. It reads `pretend` in place of those accounts."""
        bank = self._cluster.bank
        parsed = self._sign(instructions, signers)
        execution = bank.execute(parsed, self._cluster.faults, pretend or {})
        if execution.error:
            raise LocalnetError(f"the transaction failed: {execution.error}")
        bank.commit(parsed, execution, None)
        bank.may_die = False
        return parsed

    def pay(self, source: Keypair, to: Pubkey, lamports: int) -> Parsed:
        return self.execute([_transfer(source, to, lamports)], [source])

    def airdrop(self, to: Pubkey, lamports: int) -> Parsed:
        return self._sign([_transfer(self.faucet, to, lamports)], [self.faucet])

    def publish(self, model: str | StandinModel) -> StandinModel:
        """Place a sealed model, as if it had always been there."""
        model = standin_model(model) if isinstance(model, str) else model
        if model.address not in self.models:
            self.models[model.address] = model
            for address, account in model.accounts().items():
                self._cluster.chain.rooted[address] = Stored.of(account)
        elif self.models[model.address] != model:
            raise LocalnetError(f"another model is already named {model.name!r}")
        return model

    def open_run(self, order: RunOrder, address: Pubkey | None = None) -> Pubkey:
        model, opener = self.publish(order.model), order.opener or self.opener
        key = self._closed_key(address) if address else self.new_key()
        budget = order.budget
        if budget is None:
            budget = runs.full_budget(model, order.prompt, order.max_tokens, order.reward)
        size = runs.run_bytes(model, order.prompt, order.max_tokens)
        instructions = runs.open_run_instructions(
            model,
            opener.pubkey(),
            key.pubkey(),
            max_tokens=order.max_tokens,
            prompt=order.prompt,
            seed=order.seed,
            budget=budget,
            rent_lamports=rent_exempt_lamports(size, self._cluster.bank.block.rent_per_byte),
        )
        config = config_accounts(order.reward).items()
        self.execute(instructions, [opener, key], {at: Stored.of(each) for at, each in config})
        self._open[key.pubkey()] = key, opener
        return key.pubkey()

    def place_runs(
        self, how_many: int, order: RunOrder, state: RunState, settled: bool
    ) -> list[Pubkey]:
        account = runs.run_account(
            self.publish(order.model),
            (order.opener or self.opener).pubkey(),
            max_tokens=order.max_tokens,
            prompt=order.prompt,
            seed=order.seed,
            reward=order.reward,
            budget=order.budget,
            opened_slot=self._cluster.chain.first_available_slot,
            state=state,
            settled=settled,
        )
        addresses = [Pubkey(self._random.randbytes(32)) for _ in range(how_many)]
        self._cluster.chain.rooted.update(dict.fromkeys(addresses, Stored.of(account)))
        return addresses

    def fund_run(self, run: Pubkey, lamports: int) -> None:
        funder = self.faucet.pubkey()
        funding = curta.fund_instruction(PROGRAM_ID, funder=funder, run=run, amount=lamports)
        self.execute([funding], [self.faucet])

    def cancel_run(self, run: Pubkey) -> None:
        opener = self._opener_of(run)
        cancel = curta.cancel_instruction(PROGRAM_ID, opener=opener.pubkey(), run=run)
        self.execute([cancel], [opener])

    def close_run(self, run: Pubkey) -> None:
        """Cancels and settles first, where that is still needed."""
        head, opener = run_head(self._cluster.bank.block, run), self._opener_of(run)
        if head is None:
            raise LocalnetError(f"there is no run at {run}")
        who, steps = opener.pubkey(), []
        if head.state in (RunState.RUNNING, RunState.STARVED):
            steps.append(curta.cancel_instruction(PROGRAM_ID, opener=who, run=run))
        if not head.settled:
            steps.append(
                curta.settle_instruction(PROGRAM_ID, caller=who, run=run, model=head.model)
            )
        steps.append(curta.close_run_instruction(PROGRAM_ID, opener=who, run=run))
        self.execute(steps, [opener])
        if keys := self._open.pop(run, None):
            self._closed.append(keys[0])

    def upgrade_program(self, version: int) -> None:
        block = self._cluster.bank.block
        for address, account in program_accounts(version, block.slot).items():
            block.writes[address] = Stored.of(account)
        self.program_version = version

    def _opener_of(self, run: Pubkey) -> Keypair:
        return self._open[run][1] if run in self._open else self.opener

    def _closed_key(self, address: Pubkey) -> Keypair:
        for key in self._closed:
            if key.pubkey() == address:
                return key
        raise LocalnetError(f"{address} is not the address of a run that was opened and closed")

    def _sign(self, instructions: Sequence[Instruction], signers: Sequence[Keypair]) -> Parsed:
        # A different limit each time keeps two equal requests from being duplicates.
        limit = set_compute_unit_limit(MAX_COMPUTE_UNITS - next(self._serial) % 10_000)
        return sign([*instructions, limit], signers, self._cluster.bank.parent.ancestor(1).hash)


def head_bytes(block: Block, run: Pubkey) -> bytes | None:
    account = block.account(run)
    if account is None or account.owner != PROGRAM_ID:
        return None
    head = account.read(0, curta.RUN_HEAD_BYTES)
    return head if head.startswith(curta.RUN_TAG) else None


def run_head(block: Block, run: Pubkey) -> RunHead | None:
    try:
        return curta.decode_run_head(head_bytes(block, run) or b"")
    except curta.DecodeError:
        return None


def _transfer(source: Keypair, to: Pubkey, lamports: int) -> Instruction:
    return transfer(TransferParams(from_pubkey=source.pubkey(), to_pubkey=to, lamports=lamports))
