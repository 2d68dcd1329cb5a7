"""Tracks the models on which rehearsal has proved unreliable, for each program version.

Anyone can publish a model or open a run, so faults are charged as narrowly as they can be. A run
falls back to probing for its own faults. A model does so only while no blameless run vouches for
it. No model's faults ever switch rehearsal off for another.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from solders.pubkey import Pubkey

from cranker.model.records import RunKey
from cranker.rehearsal.lru import LruCache
from cranker.rehearsal.trials import Subject

_MAX_MODELS = 1024
_MAX_RUNS_A_MODEL = 64


class Fault(IntEnum):
    """A kind of rehearsal failure. Its value is its weight towards the limit."""

    CRASH = 2  # a worker died at it
    DOUBT = 3  # the chain did not do as planned
    REFUTED = 6  # the node, asked about the very same turn, answered otherwise


_LIMIT = Fault.REFUTED

_REASONS = {
    Fault.CRASH: "rehearsal keeps killing its worker",
    Fault.DOUBT: "the chain did not do as rehearsed",
    Fault.REFUTED: "the node's simulation contradicts rehearsal",
}


@dataclass(slots=True)
class _Record:
    faults: Counter[RunKey | None] = field(default_factory=Counter)  # None: while loading it
    vouchers: set[RunKey] = field(default_factory=set)

    @property
    def fallen(self) -> bool:
        return self.faults[None] >= _LIMIT or (self.faults.total() >= _LIMIT and not self.vouchers)


class Trust:
    def __init__(self, on_outage: Callable[[str | None], None]) -> None:
        """`on_outage` is told why rehearsal works on no model at all, and None when that ends."""
        self._on_outage = on_outage
        self._out = False
        self._deployed_slot = -1
        self._records = LruCache[Pubkey, _Record](_MAX_MODELS)
        self._last_fault = Fault.DOUBT
        self._refusal: str | None = None

    def meet(self, subject: Subject) -> None:
        """Another version of the program starts with a clean record."""
        if subject.deployed_slot != self._deployed_slot:
            self._deployed_slot, self._refusal = subject.deployed_slot, None
            self._records.clear()
            self._review()

    def allows(self, subject: Subject, run: RunKey) -> bool:
        record = self._record(subject)
        return not (self._refusal or record.fallen or record.faults[run] >= _LIMIT)

    def refuse_program(self, subject: Subject, reason: str) -> None:
        if subject.deployed_slot == self._deployed_slot:
            self._refusal = reason
            self._review()

    def blame(self, subject: Subject, run: RunKey | None, fault: Fault) -> None:
        record = self._record(subject)
        if len(record.faults) >= _MAX_RUNS_A_MODEL and run not in record.faults:
            del record.faults[next(key for key in record.faults if key is not None)]
        record.faults[run] += fault
        record.vouchers -= {run}
        self._last_fault = fault
        self._review()

    def vouch(self, subject: Subject, run: RunKey) -> None:
        """The chain has followed this run's plan for a good while."""
        record = self._record(subject)
        if run not in record.faults and len(record.vouchers) < _MAX_RUNS_A_MODEL:
            record.vouchers.add(run)
            self._review()

    def _review(self) -> None:
        records = self._records.values()
        fallen = any(record.fallen for record in records)
        proved = any(record.vouchers and not record.fallen for record in records)
        out = self._refusal is not None or (fallen and not proved)
        if out != self._out:
            self._out = out
            self._on_outage((self._refusal or _REASONS[self._last_fault]) if out else None)

    def _record(self, subject: Subject) -> _Record:
        if subject.deployed_slot != self._deployed_slot:
            return _Record()  # news of another version is not kept
        return self._records.use(subject.model, _Record)
