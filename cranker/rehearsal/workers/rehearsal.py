"""One run's copy in a worker, as the daemon drives it."""

from cranker.clock import monotonic
from cranker.curta import RunHead
from cranker.model.records import RunKey
from cranker.rehearsal.node.downloads import Downloads
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers.messages import Advance, Advanced, LoadRun
from cranker.rehearsal.workers.process import Worker

_TIME_SLICE_S = 0.025
_LEAST_RELOAD_S = 0.1  # a reload is also a paid call, however near the node is


class Closed(Exception):
    pass


class Rehearsal:
    def __init__(self, downloads: Downloads, worker: Worker, subject: Subject, run: RunKey) -> None:
        self.next_turn = 0
        self._downloads = downloads
        self._worker = worker
        self._subject = subject
        self._run = run
        self._reload_s = 0.0
        self._played_s = 0.0
        self._played_turns = 0

    async def load(self, head: RunHead, min_slot: int) -> tuple[RunHead, int]:
        """Copy the run from the chain. Returns the copy's head, and the slot of it."""
        started = monotonic()
        async with self._downloads.room_for(head):
            copy = await self._downloads.run(self._run, head, min_slot)
            if copy is None:
                raise Closed("the run has been closed")
            await self._worker.ask(LoadRun(self._subject, self._run, copy))
        self._reload_s = max(monotonic() - started, _LEAST_RELOAD_S)
        self.next_turn = copy.head.turns
        return copy.head, copy.slot

    def better_reloaded(self, chain_turns: int) -> bool:
        """Whether catching up with the chain would take longer than copying it again."""
        turn_s = self._played_s / max(1, self._played_turns)
        return (chain_turns - self.next_turn) * turn_s > self._reload_s

    async def begin(self, turns: int) -> Advanced:
        """Play at least one turn, if there is one, and at most this many."""
        until_turn = self.next_turn + turns
        advanced = await self._play(until_turn)  # a new run need not queue behind long leads
        while not (advanced.turns or advanced.end or advanced.failure):
            advanced = await self.advance(until_turn)
        return advanced

    async def advance(self, until_turn: int) -> Advanced:
        """Play for one time slice, after every other run that is waiting has had one."""
        async with self._worker.floor:
            return await self._play(until_turn)

    async def _play(self, until_turn: int) -> Advanced:
        request = Advance(self._subject, self._run, until_turn, _TIME_SLICE_S)
        advanced: Advanced = await self._worker.ask(request)
        self.next_turn += len(advanced.turns)
        self._played_turns += len(advanced.turns)
        self._played_s += advanced.seconds
        return advanced
