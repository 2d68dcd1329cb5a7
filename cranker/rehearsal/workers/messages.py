"""The messages between the daemon and a worker: length-prefixed pickles, one reply each."""

import pickle
import struct
from pathlib import Path

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.curta import RunHead, RunState
from cranker.model.events import PlanEnd
from cranker.model.records import PlannedTurn, RunKey
from cranker.rehearsal.trials import Subject, Trial

LENGTH = struct.Struct("<I")


def frame(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(body)) + body


class Request(Struct, frozen=True):
    subject: Subject


class RunRequest(Request, frozen=True):
    run: RunKey


class OpenStage(Request, frozen=True):
    """Load the program for a model. The reply is None, or why it cannot be loaded."""

    elf: bytes
    cache_dir: Path
    cache_bytes: int
    cache_scope: bytes  # names these weights among those of every cluster, program and model
    features: tuple[Pubkey, ...] = ()  # the cluster's, beyond those that the runtime starts with


class LoadCached(Request, frozen=True):
    """Load sections from the cache. The reply lists those that it does not hold."""

    sections: tuple[int, ...]


class Piece(Struct, frozen=True):
    section: int
    offset: int
    data: bytes


class LoadPieces(Request, frozen=True):
    """Load downloaded weights. The reply is None, or why a completed section is invalid."""

    pieces: tuple[Piece, ...]


class CloseStage(Request, frozen=True):
    pass


class Copied(Struct, frozen=True):
    address: Pubkey
    lamports: int
    data: bytes


class RunCopy(Struct, frozen=True):
    """The accounts that a run's turns read besides weights, copied from the chain."""

    slot: int
    head: RunHead
    accounts: tuple[Copied, ...]  # the run, its model and Config
    rent: bytes | None  # the sysvars, if the node serves them
    clock: bytes | None


class LoadRun(RunRequest, frozen=True):
    copy: RunCopy


class Advance(RunRequest, frozen=True):
    """Play turns until one of the two limits. Answered with Advanced."""

    until_turn: int
    time_slice_s: float


class UnloadRun(RunRequest, frozen=True):
    pass


class Advanced(Struct, frozen=True):
    turns: tuple[PlannedTurn, ...]
    seconds: float
    end: PlanEnd | None = None  # COMPLETE or BUDGET
    failure: Trial | None = None  # of the turn after these


class Crashed(Struct, frozen=True):
    """The error that a dying worker sends in place of a reply."""

    reason: str


def plan_end(head: RunHead) -> PlanEnd | None:
    """Why a run with this head has no next turn, if it has none."""
    if head.state in (RunState.COMPLETE, RunState.CANCELLED):
        return PlanEnd.COMPLETE
    if head.state is RunState.STARVED or head.budget_remaining < head.next_turn_cost:
        return PlanEnd.BUDGET
    return None
