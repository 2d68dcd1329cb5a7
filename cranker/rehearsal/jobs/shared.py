"""The services and the notes that all planning jobs share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from cranker.curta.search import Guesser
from cranker.model.events import Planned
from cranker.model.records import RunKey
from cranker.rehearsal.jobs.trust import Trust
from cranker.rehearsal.lru import LruCache
from cranker.rehearsal.node.downloads import Downloads
from cranker.rehearsal.node.probing import Allowance
from cranker.rehearsal.node.simulator import Simulator
from cranker.rehearsal.trials import Calibration, Subject
from cranker.rehearsal.workers.pool import Pool


@dataclass(slots=True)
class ModelNotes:
    """Findings about one model, shared by all its runs."""

    guesser: Guesser
    calibration: Calibration | None = None
    calibrating: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True)
class RunNotes:
    """Findings about one run, kept across plan generations and pauses."""

    allowance: Allowance | None = None
    rehearsed: tuple[int, int] | None = None  # the generation, and the program's deployed slot


@dataclass(frozen=True, slots=True)
class Shared:
    """The services that every planning job uses."""

    downloads: Downloads
    simulator: Simulator
    pool: Pool | None  # None: rehearsal is switched off
    trust: Trust
    emit: Callable[[Planned], None]
    models: LruCache[Subject, ModelNotes] = field(default_factory=lambda: LruCache(64))
    runs: LruCache[RunKey, RunNotes] = field(default_factory=lambda: LruCache(1024))

    def model_notes(self, subject: Subject) -> ModelNotes:
        return self.models.use(subject, lambda: ModelNotes(Guesser(subject.matrices)))
