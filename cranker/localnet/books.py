"""The true books: what each operator's turns earned and cost, from the lamports that moved.

An operator is a wallet with every account that its own transactions move lamports to or from,
and every signer of turns that passes it their rewards. A stranger's gift ties nothing to it.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from solders.hash import Hash
from solders.pubkey import Pubkey

from cranker.curta import DecodeError, Settle, Turn, decode_instruction
from cranker.localnet.blocks import Landed
from cranker.localnet.standin.program import PROGRAM_ID, known_keypair
from cranker.localnet.transactions import Call, Parsed, TransactionError

MAX_ENTRIES = 100_000
TIP_ACCOUNTS = tuple(Pubkey(bytes(Hash.hash(b"localnet tip %d" % n))) for n in range(8))
_FAUCET = known_keypair("faucet").pubkey()


class Entry(NamedTuple):
    """One landed transaction."""

    slot: int
    net_lamports: int
    run: Pubkey | None
    price: int  # micro-lamports
    signer: Pubkey
    turns_won: int
    fee_lamports: int
    tip_lamports: int
    failure: int | str | None  # the program's error code, or the runtime's name for the error
    funding: bool = False  # it only moves an operator's own lamports: a funding or a sweep


@dataclass(slots=True)
class Books:
    turns_won: int = 0
    rewards_lamports: int = 0
    fees_lamports: int = 0
    tips_lamports: int = 0
    landed: int = 0  # transactions, the failed ones among them, but no funding
    failed: int = 0
    wasted_lamports: int = 0  # fees and tips of transactions that failed, and of funding
    funding_lamports: int = 0  # that last part alone
    failures: Counter[int | str] = field(default_factory=Counter)
    entries: list[Entry] = field(default_factory=list)  # oldest first

    @property
    def profit_lamports(self) -> int:
        return self.rewards_lamports - self.fees_lamports - self.tips_lamports

    def totals(self) -> dict[str, int]:
        """Under the keys of `cranker report --json`."""
        return {
            "turns_won": self.turns_won,
            "rewards_lamports": self.rewards_lamports,
            "fees_lamports": self.fees_lamports,
            "tips_lamports": self.tips_lamports,
            "profit_lamports": self.profit_lamports,
        }

    def count(self, entry: Entry, times: int) -> None:
        spent = entry.fee_lamports + entry.tip_lamports
        self.turns_won += times * entry.turns_won
        self.rewards_lamports += times * (entry.net_lamports + spent)
        self.fees_lamports += times * entry.fee_lamports
        self.tips_lamports += times * entry.tip_lamports
        if entry.funding:
            self.wasted_lamports += times * spent
            self.funding_lamports += times * spent
            return
        self.landed += times
        if entry.failure is not None:
            self.failed += times
            self.wasted_lamports += times * spent
            self.failures[entry.failure] += times

    def absorb(self, other: "Books") -> None:
        self.turns_won += other.turns_won
        self.rewards_lamports += other.rewards_lamports
        self.fees_lamports += other.fees_lamports
        self.tips_lamports += other.tips_lamports
        self.landed += other.landed
        self.failed += other.failed
        self.wasted_lamports += other.wasted_lamports
        self.funding_lamports += other.funding_lamports
        self.failures += other.failures


class Bookkeeper:
    """Totals over all time, and the newest entries."""

    def __init__(self) -> None:
        self.entries: deque[Entry] = deque(maxlen=MAX_ENTRIES)
        self._by_signer: dict[Pubkey, Books] = {}
        self._held: dict[Pubkey, set[Pubkey]] = {}  # by the account that holds them

    def add(self, entries: Iterable[Entry], ties: Iterable[tuple[Pubkey, Pubkey]]) -> None:
        for holder, held in ties:
            self._held.setdefault(holder, set()).add(held)
        for entry in entries:
            self.entries.append(entry)
            self._by_signer.setdefault(entry.signer, Books()).count(entry, 1)

    def undo(self, slot: int) -> None:
        while self.entries and self.entries[-1].slot == slot:
            entry = self.entries.pop()
            self._by_signer[entry.signer].count(entry, -1)

    def books(self, signers: Iterable[Pubkey] | None, with_entries: bool) -> Books:
        wanted = self._with_held(self._by_signer if signers is None else signers)
        books = Books()
        for signer in wanted & self._by_signer.keys():
            books.absorb(self._by_signer[signer])
        if with_entries:
            books.entries = [entry for entry in self.entries if entry.signer in wanted]
        return books

    def _with_held(self, holders: Iterable[Pubkey]) -> set[Pubkey]:
        found: set[Pubkey] = set()
        fresh = set(holders)
        while fresh:
            found |= fresh
            fresh = {held for holder in fresh for held in self._held.get(holder, ())} - found
        return found


def turn_calls(parsed: Parsed) -> list[Call]:
    return [call for call in parsed.calls if _is_a(call, Turn)]


def tip_lamports(parsed: Parsed) -> int:
    return sum(lamports for _, to, lamports in parsed.transfers() if to in TIP_ACCOUNTS)


def ties_of(parsed: Parsed) -> set[tuple[Pubkey, Pubkey]]:
    """Each (holder, held) that its transfers show, tips and airdrops aside."""
    pairs = [(source, to) for source, to, _ in parsed.transfers() if to not in TIP_ACCOUNTS]
    others = {account for pair in pairs if _FAUCET not in pair for account in pair}
    ties = {(parsed.payer, other) for other in others}
    if others and turn_calls(parsed):
        ties |= {(other, parsed.payer) for other in others}
    return ties


def entry_for(parsed: Parsed, landed: Landed, turns_won: int, *, moves_funds: bool) -> Entry | None:
    """None for what is no part of cranking: deposits, withdrawals, opening a run."""
    work = [call for call in parsed.calls if _is_a(call, Turn) or _is_a(call, Settle)]
    tip = tip_lamports(parsed)
    if not work and not tip and not moves_funds:
        return None
    net = landed.balances_after[0] - landed.balances_before[0]
    if landed.error is None:
        for source, to, lamports in parsed.transfers():
            if to not in TIP_ACCOUNTS:
                net += lamports * ((source == parsed.payer) - (to == parsed.payer))
    return Entry(
        slot=landed.slot,
        net_lamports=net,
        run=work[0].accounts[1] if work else None,
        price=parsed.terms.price,
        signer=parsed.payer,
        turns_won=turns_won,
        fee_lamports=landed.fee_lamports,
        tip_lamports=0 if landed.error else tip,
        failure=_failure(landed.error) if landed.error else None,
        funding=not work and not tip,
    )


def _is_a(call: Call, kind: type) -> bool:
    if call.program != PROGRAM_ID or len(call.accounts) < 2:
        return False
    try:
        return isinstance(decode_instruction(call.data), kind)
    except DecodeError:
        return False


def _failure(error: TransactionError) -> int | str:
    if isinstance(error, str):
        return error
    [(name, detail)] = error.items()
    if name == "InstructionError":
        return _failure(detail[1])
    return int(detail) if name == "Custom" else name
