"""Faults of the daemon's process and machine."""

from contextlib import contextmanager

from tests.simulation.hazards.spells import ever


@contextmanager
def _set(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


async def kill(play, dice):
    await play.daemon.kill()


async def kill_at_journal_write(play, dice):
    play.daemon.disk.kill_at_journal_write(dice.randint(1, 20), dice.choice(("before", "after")))


async def stop(play, dice):
    play.daemon.process.terminate()


async def suspension(play, dice):
    process = play.daemon.process
    if process.alive:
        process.suspend()
    try:
        await ever()
    finally:
        process.wake()


async def cut_off(play, dice):
    play.daemon.set_online(False)
    try:
        await ever()
    finally:
        play.daemon.set_online(True)


async def bad_disk(play, dice):
    name, value = dice.choice((("full", True), ("commit_s", 0.3), ("commit_s", 25)))
    with _set(play.daemon.disk, name, value):
        await ever()


async def clock_jump(play, dice):
    play.daemon.clock.booted_at += dice.choice((-7_200, -30, 30, 7_200))


async def worker_crash(play, dice):
    for worker in play.daemon.process.threads[1:]:  # the first is the ledger's
        worker.cancel()
