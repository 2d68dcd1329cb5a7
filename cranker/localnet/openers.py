"""Openers that act by themselves."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from solders.pubkey import Pubkey

from cranker.curta import RunState
from cranker.localnet.blocks import Block
from cranker.localnet.books import turn_calls
from cranker.localnet.cluster import Cluster
from cranker.localnet.stage import RunOrder, Stage, run_head

_FINISHED_RUNS_KEPT = 16


class Baiter:
    """Cancels a run just before the leader would take the turns that wait for it."""

    def __init__(self, cluster: Cluster, stage: Stage) -> None:
        self._thresholds: dict[Pubkey, int] = {}  # waiting turns that spring each trap
        self._cluster = cluster
        self._stage = stage

    def bait(self, run: Pubkey, waiting_turns: int) -> None:
        self._thresholds[run] = waiting_turns
        if self._look not in self._cluster.on_take:
            self._cluster.on_take.append(self._look)

    def _look(self) -> None:
        if not self._thresholds:
            return
        offers = self._cluster.network.pending()
        waiting = Counter(call.accounts[1] for each in offers for call in turn_calls(each.item))
        for run, threshold in list(self._thresholds.items()):
            if waiting[run] >= threshold:
                del self._thresholds[run]
                if _is_running(self._cluster.bank.block, run):
                    self._stage.cancel_run(run)


class SteadyOpener:
    """Keeps a number of runs running, and closes the old ones so that memory stays bounded."""

    def __init__(
        self, cluster: Cluster, stage: Stage, count: int, orders: Sequence[RunOrder]
    ) -> None:
        self._cluster = cluster
        self._stage = stage
        self._orders = cycle(orders)
        self._random = cluster.random("sampling seeds")
        self._finished: deque[Pubkey] = deque()
        self.running = [self._open() for _ in range(count)]
        cluster.on_block.append(self._replace_finished)

    def _open(self) -> Pubkey:
        return self._stage.open_run(replace(next(self._orders), seed=self._random.getrandbits(64)))

    def _replace_finished(self, head: Block) -> None:
        confirmed = head.ancestor(1)
        for index, run in enumerate(self.running):
            if not _is_running(confirmed, run) and not _is_running(self._cluster.bank.block, run):
                self._finished.append(run)
                self.running[index] = self._open()
        while len(self._finished) > _FINISHED_RUNS_KEPT:
            run = self._finished.popleft()
            if run_head(self._cluster.bank.block, run):
                self._stage.close_run(run)


def _is_running(block: Block, run: Pubkey) -> bool:
    head = run_head(block, run)
    return head is not None and head.state is RunState.RUNNING
