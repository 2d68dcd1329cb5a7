"""Getting a program and a model's weights into a worker, from the cache or the chain."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import structlog

from cranker.chain.errors import ChainError
from cranker.curta import DecodeError
from cranker.rehearsal.node.downloads import Downloads, Survey, batches, slices
from cranker.rehearsal.workers.messages import LoadCached, LoadPieces, OpenStage
from cranker.rehearsal.workers.process import Worker

log = structlog.get_logger()

MIB = 1 << 20

# Anyone may publish a huge model, and providers bill for bytes. Beyond a small free size, a run
# must still hold about one base fee in rewards for every mebibyte that it makes us download.
_FREE_DOWNLOAD_BYTES = 4 * MIB
_LAMPORTS_A_MIB = 5_000

_CACHED_BYTES_A_REQUEST = 8 * MIB  # other runs get their time slices in between
_SLICES_AT_ONCE = 3


class CannotRehearse(Exception):
    """This model cannot be rehearsed at present; the message says why."""


class ProgramRefused(CannotRehearse):
    """No model can be rehearsed under this version of the program."""


@dataclass(frozen=True, slots=True)
class Loader:
    downloads: Downloads
    cache_dir: Path
    cache_bytes: int

    async def load(self, worker: Worker, survey: Survey, at_stake: Callable[[], int]) -> None:
        """`at_stake` gives the lamports of reward left in the runs that wait for this."""
        subject, footprint = survey.subject, survey.subject.footprint
        elf = await self.downloads.elf(survey)
        if not elf:
            raise ProgramRefused("the program has no ProgramData account")
        scope = await self.downloads.cache_scope(survey)
        features = await self.downloads.features(survey)
        opening = OpenStage(subject, elf, self.cache_dir, self.cache_bytes, scope, features)
        if refusal := await worker.ask(opening):
            raise ProgramRefused(refusal)

        missing: list[int] = []
        for batch in batches(footprint, range(len(footprint.sections)), _CACHED_BYTES_A_REQUEST):
            missing += await worker.ask(LoadCached(subject, tuple(batch)))
        missing_bytes = sum(footprint.section_bytes[section] for section in missing)
        if (missing_bytes - _FREE_DOWNLOAD_BYTES) * _LAMPORTS_A_MIB > at_stake() * MIB:
            raise CannotRehearse(f"its rewards are not worth a download of {missing_bytes} bytes")

        calls = slices(footprint, missing)
        lanes = [
            asyncio.create_task(self._download(worker, survey, calls))
            for _ in range(_SLICES_AT_ONCE)
        ]
        try:
            await asyncio.gather(*lanes)
        except (ChainError, DecodeError) as error:
            raise CannotRehearse(f"its weights cannot be downloaded: {error}") from error
        finally:
            for lane in lanes:
                lane.cancel()
        log.info("model_loaded", model=str(subject.model), downloaded_bytes=missing_bytes)

    async def _download(
        self, worker: Worker, survey: Survey, calls: Iterator[tuple[list[int], int]]
    ) -> None:
        for sections, offset in calls:
            pieces = await self.downloads.pieces(survey, sections, offset)
            if fault := await worker.ask(LoadPieces(survey.subject, pieces)):
                raise DecodeError(fault)
