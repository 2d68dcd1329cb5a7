import asyncio
import gc
import signal
import sys
from contextlib import suppress
from dataclasses import replace

import psutil

from cranker.localnet.standin.models import standin_model
from cranker.model.actions import Doubt
from cranker.model.events import PlanEnd
from cranker.rehearsal.workers import pool, rehearsal
from cranker.rehearsal.workers.messages import LoadPieces, Piece
from cranker.rehearsal.workers.process import Worker
from tests.rehearsal.chain import MIB, workers
from tests.support.waiting import until

DAEMON = """
import asyncio
from cranker.rehearsal.workers.messages import CloseStage
from cranker.rehearsal.workers.process import Worker

async def main():
    worker = Worker(print)
    running = asyncio.create_task(worker.run(0))
    await worker.ask(CloseStage(None))
    print("ready", flush=True)
    await running

asyncio.run(main())
"""


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_killed_worker_is_replaced_and_no_turn_is_told_twice(chain, start):
    asker, run = start(), chain.open(max_tokens=6)
    await asker.follow(run, 3, lead=10)
    (worker,) = workers()
    worker.kill()
    end = await asker.follow(run, lead=10)
    assert (end.end, end.rehearsed) == (PlanEnd.COMPLETE, True)
    assert [turn.index for a in asker.answers(run) for turn in a.turns] == list(range(36))


async def test_a_model_that_keeps_killing_workers_is_probed(chain, start, monkeypatch):
    def poisoned(subject, run, until_turn, time_slice_s):
        deadly = subject.model == standin_model("quick").address
        return advance(subject, run, None if deadly else until_turn, time_slice_s)

    advance = rehearsal.Advance
    monkeypatch.setattr(rehearsal, "Advance", poisoned)
    asker, deadly, bystander = start(), chain.open(), chain.open("quick-rule1")
    asker.want(bystander, lead=4)
    assert not (await asker.first_answer(deadly)).rehearsed
    end = await asker.follow(bystander, lead=4)
    assert (end.end, end.rehearsed) == (PlanEnd.COMPLETE, True)


async def test_a_worker_is_humble_deaf_to_sigint_and_told_no_secret(chain, start, monkeypatch):
    monkeypatch.setenv("CRANKER_RPC_URL", "http://127.0.0.1/made-up-secret")
    asker, run = start(), chain.open()
    await asker.follow(run, 1, lead=4)
    (worker,) = workers()
    assert "made-up-secret" not in str(worker.environ())
    assert worker.nice() == min(19, psutil.Process().nice() + 5)
    worker.send_signal(signal.SIGINT)
    await asker.follow(run, lead=4)
    assert workers() == [worker]


async def test_workers_end_after_their_last_run_and_with_the_planner(chain, start, monkeypatch):
    monkeypatch.setattr(pool, "_LINGER_S", 0.05)
    asker, run = start(), chain.open()
    await asker.first_answer(run, lead=4)
    assert workers()
    asker.sections.drop(run)
    await until(lambda: not workers())

    assert (await asker.first_answer(run, lead=4, doubt=Doubt.MOVED)).rehearsed
    asker.task.cancel()
    with suppress(asyncio.CancelledError):
        await asker.task
    assert workers() == []


async def test_a_worker_exits_when_the_daemon_is_killed():
    daemon = await asyncio.create_subprocess_exec(
        sys.executable, "-c", DAEMON, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await daemon.stdout.readline() == b"ready\n"
        (worker,) = workers(daemon.pid)
    finally:
        daemon.kill()
        await daemon.wait()
    await until(lambda: gone(worker))


async def test_many_runs_spread_over_the_cores_for_one_download(chain, start, monkeypatch):
    monkeypatch.setattr(pool, "_spare_cores", lambda: 3)
    asker, runs = start(), [chain.open(seed=seed) for seed in range(32)]
    for run in runs:
        asker.want(run, lead=4)
    await asker.until(lambda: all(asker.answers(run) for run in runs))
    assert len(workers()) == 3
    assert all(event.rehearsed for event in asker.events)
    assert chain.read_bytes[standin_model("quick").metadata] == 2048 + 4096
    assert chain.calls["simulate"] == 1
    await asker.follow(runs[-1], lead=4)


async def test_an_idle_model_makes_room_but_a_busy_one_does_not(chain, start):
    first, second = (replace(standin_model("quick"), name=name) for name in "ab")
    asker, busy, late = start(memory_bytes=46 * MIB), chain.open(first), chain.open(second)
    assert (await asker.first_answer(busy, lead=4)).rehearsed
    assert not (await asker.first_answer(late)).rehearsed
    asker.sections.drop(busy)
    assert (await asker.first_answer(late, doubt=Doubt.MOVED)).rehearsed


async def test_a_worker_that_dies_with_a_request_unread_leaves_no_stray_error():
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, about: errors.append(about))
    worker = Worker(lambda *_: None)
    running = asyncio.create_task(worker.run(0))
    worker.tell(LoadPieces(None, (Piece(0, 0, bytes(MIB)),)))  # more than a pipe holds
    [child] = await until(workers)
    await until(worker._unsent.empty)
    child.kill()
    await running
    gc.collect()
    assert errors == []
