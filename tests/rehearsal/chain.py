"""A chain that moves only when a test says so, and the engine's side of the conversation."""

import asyncio
import json
from collections import Counter

import psutil
from solders.account import Account as SvmAccount
from solders.compute_budget import set_compute_unit_limit
from solders.hash import Hash
from solders.keypair import Keypair
from solders.litesvm import LiteSVM
from solders.message import Message
from solders.pubkey import Pubkey
from solders.transaction import Transaction
from solders.transaction_metadata import FailedTransactionMetadata

from cranker import curta
from cranker.chain.replies import Account, AtSlot, Failure, Simulation
from cranker.localnet.standin.models import config_accounts, standin_model
from cranker.localnet.standin.oracle import upcoming_sections
from cranker.localnet.standin.program import PROGRAM_ID, program_accounts
from cranker.localnet.standin.runs import run_account
from cranker.model.actions import WantPlan
from cranker.model.events import Planned, RehearsalChanged
from cranker.model.records import RunKey

MIB = 1 << 20


class StillChain:
    """Has the methods of Node that planning uses. `before` is awaited ahead of every call."""

    def __init__(self):
        self.svm = LiteSVM().with_sigverify(False).with_blockhash_check(False)
        self.svm = self.svm.with_transaction_history(0)
        self.slot = 100
        self.genesis = Hash.new_unique()
        self.calls = Counter()
        self.read_bytes = Counter()
        self.largest_reply_bytes = 0
        self.extra_units = 0
        self.before = None
        self.models = {}
        self.payer, self.opener = self.wallet(), self.wallet()
        self.place(config_accounts())
        self.deploy(1)

    def wallet(self):
        address = Keypair().pubkey()
        self.svm.set_account(address, SvmAccount(10**12, b"", Pubkey.default()))
        return address

    def place(self, accounts):
        for address, account in accounts.items():
            self.svm.set_account(address, account)

    def deploy(self, version):
        self.version = version
        self.svm.warp_to_slot(self.slot)
        self.place(program_accounts(version, self.slot))
        self.slot += 1
        self.svm.warp_to_slot(self.slot)

    def open(self, model="quick", *, max_tokens=4, **options):
        model = standin_model(model) if isinstance(model, str) else model
        if self.svm.get_account(model.address) is None:
            self.place(model.accounts())
        run = RunKey(Keypair().pubkey(), self.slot)
        account = run_account(
            model, self.opener, max_tokens=max_tokens, opened_slot=self.slot, **options
        )
        self.svm.set_account(run.address, account)
        self.models[run] = model
        return run

    def head(self, run):
        return curta.decode_run_head(self.svm.get_account(run.address).data)

    def turn(self, run, sections=None):
        """Land the next turn, by default with the right sections. Returns its units."""
        model, data = self.models[run], self.svm.get_account(run.address).data
        sections = sections or upcoming_sections(model, data, 1, version=self.version)[0]
        turn = curta.turn_instruction(
            PROGRAM_ID,
            cranker=self.opener,
            run=run.address,
            model=model.address,
            metadata=model.metadata,
            weights=[model.sections[section] for section in sections],
            expected_turn=self.head(run).turns,
            nonce=1,
        )
        message = Message([set_compute_unit_limit(1_400_000), turn], self.opener)
        result = self.svm.send_transaction(Transaction.new_unsigned(message))
        assert not isinstance(result, FailedTransactionMetadata), result.err()
        self.slot += 1
        return result.compute_units_consumed() - 150

    async def _call(self, method, addresses=()):
        await asyncio.sleep(0)
        if self.before:
            await self.before(method, addresses)
        self.calls[method] += 1

    async def genesis_hash(self):
        return self.genesis

    async def rent_exempt_lamports(self, data_bytes):
        return self.svm.minimum_balance_for_rent_exemption(data_bytes)

    async def accounts(self, addresses, *, length=None, offset=0, min_slot=None):
        await self._call("accounts", addresses)
        end = None if length is None else offset + length
        found = [_reply(self.svm.get_account(address), offset, end) for address in addresses]
        sizes = [len(account.data) if account else 0 for account in found]
        self.read_bytes.update(dict(zip(addresses, sizes, strict=True)))
        self.largest_reply_bytes = max(self.largest_reply_bytes, sum(sizes))
        return AtSlot(self.slot, found)

    async def simulate(self, transaction, *, accounts=(), min_slot=None):
        await self._call("simulate")
        result = self.svm.simulate_transaction(transaction)
        if isinstance(result, FailedTransactionMetadata):
            match json.loads(result.to_json())["err"]:
                case {"InstructionError": [position, {"Custom": code}]}:
                    failure = Failure("Custom", position, code)
                case {"InstructionError": [position, name]}:
                    failure = Failure(name, position)
                case name:
                    failure = Failure(name)
            return Simulation(self.slot, failure, 0, None, (), (None,) * len(accounts))
        after = dict(result.post_accounts())
        units = result.meta().compute_units_consumed() + self.extra_units
        return Simulation(self.slot, None, units, None, (), [_reply(after[a]) for a in accounts])


def _reply(account, start=0, end=None):
    if account is None:
        return None
    data = account.data
    return Account(account.lamports, account.owner, data[start:end], len(data), account.executable)


class Asker:
    """Asks for plans as the engine does, and keeps the answers."""

    def __init__(self, chain):
        self.chain = chain
        self.sections = None
        self.events = []
        self.generations = Counter()
        self._doubts = {}
        self._news = asyncio.Event()

    def hear(self, event):
        self.events.append(event)
        self._news.set()

    def want(self, run, *, lead=300, doubt=None):
        if doubt:
            self.generations[run] += 1
            self._doubts[run] = doubt
        head, generation = self.chain.head(run), self.generations[run]
        self.sections.want(
            WantPlan(
                run, head, self.chain.slot, head.turns + lead, generation, self._doubts.get(run)
            )
        )

    def answers(self, run):
        return [
            event
            for event in self.events
            if isinstance(event, Planned)
            and (event.run, event.generation) == (run, self.generations[run])
        ]

    def turns(self, run):
        return {turn.index: turn for answer in self.answers(run) for turn in answer.turns}

    def end(self, run):
        return next((answer for answer in self.answers(run) if answer.end), None)

    @property
    def outages(self):
        return [not event.working for event in self.events if isinstance(event, RehearsalChanged)]

    async def until(self, condition):
        async with asyncio.timeout(90):
            while not (value := condition()):
                self._news.clear()
                await self._news.wait()
        return value

    async def first_answer(self, run, **options):
        self.want(run, **options)
        return (await self.until(lambda: self.answers(run)))[0]

    async def follow(self, run, count=10**9, *, lead=300):
        """Land the planned turns, holding each to what was planned. Returns the end, if reached."""
        for _ in range(count):
            head = self.chain.head(run)
            self.want(run, lead=lead)
            await self.until(lambda at=head.turns: at in self.turns(run) or self.end(run))
            if (turn := self.turns(run).get(head.turns)) is None:
                assert self.end(run).end_turn == head.turns
                return self.end(run)
            assert turn.core == head.core
            units = self.chain.turn(run, turn.sections)
            assert abs(turn.compute_units - units) <= 100
        return None


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        try:
            if "cranker.rehearsal.svm.worker" in child.cmdline():
                found.append(child)
        except psutil.Error:
            continue
    return found
