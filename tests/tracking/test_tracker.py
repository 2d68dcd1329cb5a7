import asyncio

from cranker.chain.rpc.node import Node
from cranker.model.events import HeadsRead
from cranker.tracking.tracker import Tracker
from tests.support.waiting import until


class NoSlots:
    def on_slots(self, _callback):
        pass


async def test_a_newly_watched_run_is_read_without_waiting_for_a_slot(localnet):
    runs, events = [await localnet.open_run("quick") for _ in range(2)], []
    async with Node([localnet.rpc_url]) as node, asyncio.TaskGroup() as group:
        tracker = Tracker(
            *(node, NoSlots(), localnet.program_id),
            slot_s=lambda: 3_600.0,
            emit=events.append,
            read=lambda: None,
        )
        task = group.create_task(tracker.run())

        def reads():
            return [set(event.heads) for event in events if isinstance(event, HeadsRead)]

        tracker.watch(frozenset(runs[:1]), frozenset())
        await until(reads)
        tracker.watch(frozenset(runs), frozenset())
        await until(lambda: len(reads()) > 1)
        task.cancel()
    assert reads() == [set(runs[:1]), set(runs)]
