"""The messages between the daemon and a worker: length-prefixed pickles, one reply each."""

import pickle
import struct
from dataclasses import dataclass
from pathlib import Path

from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.model.events import PlanEnd
from cranker.model.records import PlannedTurn, RunKey
from cranker.rehearsal.trials import Subject, Trial

LENGTH = struct.Struct("<I")


def frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(body)) + body


@dataclass(frozen=True, slots=True)
class Request:
    subject: Subject


@dataclass(frozen=True, slots=True)
class RunRequest(Request):
    run: RunKey


@dataclass(frozen=True, slots=True)
class OpenStage(Request):
    """Load the program for a model. The reply is None, or why it cannot be loaded."""

    elf: bytes
    cache_dir: Path
    cache_bytes: int
    cache_scope: bytes  # names these weights among those of every cluster, program and model


@dataclass(frozen=True, slots=True)
class LoadCached(Request):
    """Load sections from the cache. The reply lists those that it does not hold."""

    sections: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Piece:
    section: int
    offset: int
    data: bytes


@dataclass(frozen=True, slots=True)
class LoadPieces(Request):
    """Load downloaded weights. The reply is None, or why a completed section is invalid."""

    pieces: tuple[Piece, ...]


@dataclass(frozen=True, slots=True)
class CloseStage(Request):
    pass


@dataclass(frozen=True, slots=True)
class Copied:
    address: Pubkey
    lamports: int
    data: bytes


@dataclass(frozen=True, slots=True)
class RunCopy:
    """The accounts that a run's turns read besides weights, copied from the chain."""

    slot: int
    head: RunHead
    accounts: tuple[Copied, ...]  # the run, its model and Config
    rent: bytes | None  # the sysvars, if the node serves them
    clock: bytes | None


@dataclass(frozen=True, slots=True)
class LoadRun(RunRequest):
    copy: RunCopy


@dataclass(frozen=True, slots=True)
class Advance(RunRequest):
    """Play turns until one of the two limits. Answered with Advanced."""

    until_turn: int
    time_slice_s: float


@dataclass(frozen=True, slots=True)
class UnloadRun(RunRequest):
    pass


@dataclass(frozen=True, slots=True)
class Advanced:
    turns: tuple[PlannedTurn, ...]
    seconds: float
    end: PlanEnd | None = None  # COMPLETE or BUDGET
    failure: Trial | None = None  # of the turn after these


@dataclass(frozen=True, slots=True)
class Crashed:
    """The error that a dying worker sends in place of a reply."""

    reason: str


def plan_end(head: RunHead) -> PlanEnd | None:
    """Why a run with this head has no next turn, if it has none."""
    if head.state in (RunState.COMPLETE, RunState.CANCELLED):
        return PlanEnd.COMPLETE
    if head.state is RunState.STARVED or head.budget_remaining < head.next_turn_cost:
        return PlanEnd.BUDGET
    return None
