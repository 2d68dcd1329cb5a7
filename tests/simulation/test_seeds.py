"""Fixed seeds of the whole simulation, and that its referee and its replay can be trusted."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.daemon.scene import BASE_FEE
from tests.simulation.referee import Limits
from tests.simulation.seeds import play_seed
from tests.support.tools import ROOT

SEEDS = (0, 4, 6, 161, 239, 244, 254)  # short storms that draw every hazard and setting


@pytest.mark.parametrize("seed", SEEDS)
def test_a_seed(seed):
    result = play_seed(seed)
    print(result.log[-8_000:], result.world)
    if result.failure:
        raise result.failure
    assert result.turns_won


def test_a_seed_replays_exactly_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--replay", "6"]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    other = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert other.stdout.splitlines()[-1] == f"trace {play_seed(6).trace}"


@pytest.mark.parametrize(
    ("results", "passed"),
    [
        ([(0, 50), (1, -100)], None),
        ([(0, 500), (1, -60), (3_000, -41)], "hourly"),
        ([(0, -100), (3_601, -50)], None),
        ([(0, -100), (3_601, -51)], "total"),
    ],
)
def test_the_referee_measures_a_loss_from_the_peak(results, passed):
    limits, failure = Limits(set()), None
    limits.hourly_lamports, limits.total_lamports = 100, 150
    try:
        for now, lamports in results:
            limits.count(lamports, now)
    except AssertionError as error:
        failure = str(error).split()[1]
    assert failure == passed


async def test_the_referee_sees_a_send_that_the_journal_lacks_and_each_fee(scene, net, monkeypatch):
    failures = []
    monkeypatch.setattr(asyncio.get_running_loop(), "fail", failures.append)
    monkeypatch.setattr("cranker.ledger.journal.entries.journal", lambda *_: None)
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(10)
    assert "never journaled" in str(failures[0])
    assert daemon.limits.worst_fall_lamports >= BASE_FEE
