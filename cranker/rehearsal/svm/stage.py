"""One LiteSVM instance in a worker, on which a model's runs are played ahead of the chain."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from solders.account import Account
from solders.clock import Clock
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.rent import Rent
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction_metadata import FailedTransactionMetadata

from cranker.clock import monotonic
from cranker.curta import (
    RUN_HEAD_BYTES,
    WEIGHTS_HEADER_BYTES,
    DecodeError,
    RunHead,
    decode_run_head,
    decode_weights,
)
from cranker.curta.runtime import runtime_with
from cranker.curta.search import Choice, Guesser, Trail
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.records import PlannedTurn
from cranker.rehearsal.svm.cache import WeightsCache
from cranker.rehearsal.trials import WRONG_SECTIONS, Trial, trial_transaction
from cranker.rehearsal.workers.messages import Advanced, OpenStage, Piece, RunCopy, plan_end

_DEPOSIT_LAMPORTS = LAMPORTS_PER_SOL
_PLENTY_LAMPORTS = 10**15


@dataclass(slots=True)
class _Run:
    head: RunHead
    trail: Trail
    untried: Iterator[Choice] | None = None  # a search that ran out of time goes on from here


class Stage:
    def __init__(self, request: OpenStage) -> None:
        self._subject = request.subject
        self._cache = WeightsCache(request.cache_dir, request.cache_bytes)
        self._cache_scope = request.cache_scope
        self._guesser = Guesser(request.subject.matrices)
        self._runs: dict[Pubkey, _Run] = {}
        self._arriving: dict[int, dict[int, bytes]] = {}  # pieces by section and offset
        self._payer, self._witness = Keypair().pubkey(), Keypair().pubkey()
        self._svm = runtime_with(request.features)
        # A program is visible only from the slot that deploys it, and the clock starts far ahead
        # of many clusters.
        self._svm.warp_to_slot(0)
        self._svm.add_program(request.subject.program_id, request.elf)

    def load_cached(self, section: int) -> bool:
        length = self._subject.footprint.section_bytes[section]
        data = self._cache.read(self._cache_key(section), length)
        if data is not None:
            self._place(self._subject.footprint.sections[section], _PLENTY_LAMPORTS, data)
        return data is not None

    def load_piece(self, piece: Piece) -> None:
        """Raises DecodeError if this completes a section that is not the model's."""
        pieces = self._arriving.setdefault(piece.section, {})
        pieces[piece.offset] = piece.data
        if sum(map(len, pieces.values())) < self._subject.footprint.section_bytes[piece.section]:
            return
        data = b"".join(pieces.pop(offset) for offset in sorted(pieces))
        header = data[: WEIGHTS_HEADER_BYTES + 1]
        decode_weights(header, model=self._subject.model, section=piece.section)
        self._place(self._subject.footprint.sections[piece.section], _PLENTY_LAMPORTS, data)
        self._cache.write(self._cache_key(piece.section), data)

    def load_run(self, address: Pubkey, copy: RunCopy) -> None:
        # Under LiteSVM's own, higher rent, paying a reward could leave the run short of it.
        self._svm.set_rent(Rent.from_bytes(copy.rent) if copy.rent else Rent.free())
        if copy.clock:
            self._svm.set_clock(Clock.from_bytes(copy.clock))
        self._svm.warp_to_slot(max(1, copy.slot))
        for account in copy.accounts:
            self._place(account.address, account.lamports, account.data)
        self._runs[address] = _Run(copy.head, Trail())

    def unload_run(self, address: Pubkey) -> None:
        self._runs.pop(address, None)
        self._svm.set_account(address, Account.default())

    def advance(self, address: Pubkey, until_turn: int, time_slice_s: float) -> Advanced:
        run = self._runs[address]
        turns: list[PlannedTurn] = []
        failure = None
        started = monotonic()
        while failure is None and plan_end(run.head) is None and run.head.turns < until_turn:
            run.untried = run.untried or self._guesser.choices(run.trail)
            sections = next(run.untried, None)
            before = run.head
            if sections is None:
                failure = Trial((), 0, WRONG_SECTIONS)
            elif (trial := self._play(address, run, sections)).error is None:
                turns.append(PlannedTurn(before.turns, sections, trial.compute_units, before.core))
                self._guesser.learn(run.trail, sections)
                run.trail, run.untried = run.trail.then(sections), None
            elif trial.error != WRONG_SECTIONS:
                failure = trial
            if monotonic() - started >= time_slice_s:
                break
        return Advanced(tuple(turns), monotonic() - started, plan_end(run.head), failure)

    def _play(self, address: Pubkey, run: _Run, sections: Choice) -> Trial:
        """Try a turn, and move the run's head on if it succeeds and pays."""
        self._svm.set_account(self._payer, Account(_PLENTY_LAMPORTS, b"", SYSTEM_PROGRAM))
        self._svm.set_account(self._witness, Account.default())
        transaction = trial_transaction(
            self._subject,
            address,
            run.head.turns,
            sections,
            payer=self._payer,
            witness=self._witness,
            deposit_lamports=_DEPOSIT_LAMPORTS,
        )
        result = self._svm.send_transaction(transaction)
        if isinstance(result, FailedTransactionMetadata):
            return Trial.failed(sections, *_name_and_code(json.loads(result.to_json())["err"]))
        earned = (self._svm.get_balance(self._witness) or 0) - _DEPOSIT_LAMPORTS
        paid = earned >= run.head.turn_reward
        trial = Trial.succeeded(sections, result.compute_units_consumed(), paid=paid)
        if trial.error is None:
            after = self._head(address)
            if after is None or after.turns != run.head.turns + 1:
                return Trial(sections, trial.compute_units, "TurnNotCounted")
            run.head = after
        return trial

    def _head(self, address: Pubkey) -> RunHead | None:
        account = self._svm.get_account(address)
        try:
            return decode_run_head(account.data[:RUN_HEAD_BYTES] if account else b"")
        except DecodeError:
            return None

    def _place(self, address: Pubkey, lamports: int, data: bytes) -> None:
        self._svm.set_account(address, Account(lamports, data, self._subject.program_id))

    def _cache_key(self, section: int) -> bytes:
        return self._cache_scope + bytes(self._subject.footprint.sections[section])


def _name_and_code(error: object) -> tuple[str, int | None]:
    match error:
        case {"InstructionError": [_, {"Custom": int(code)}]}:
            return "Custom", code
        case {"InstructionError": [_, inner]}:
            return _name_and_code(inner)
        case dict():
            return str(next(iter(error))), None
    return str(error), None
