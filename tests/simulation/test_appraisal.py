"""`cranker runs` and the daemon judge a run by one rule."""

import json
from dataclasses import replace

from cranker.inspection.shapes import MAX_SIMULATIONS
from tests.daemon.scene import SINGLE
from tests.support.commands import succeeded

FULL = replace(SINGLE, name="full", turn_units=1_360_000)


async def reasons(operator):
    runs = json.loads(await succeeded(operator, "runs", "--json"))["runs"]
    return {run["address"]: run["reason"] for run in runs}


async def test_where_fees_grow_with_units_the_listing_says_what_the_daemon_does(scene, net):
    await net.set_faults(resource_fee=100)
    # A gap costs the profit of four turns here, so a short run could lose by chance.
    single = await net.open_run(SINGLE, max_tokens=16, reward=100_000)
    full = await net.open_run(FULL, max_tokens=1, reward=100_000)
    daemon = scene.prepare()
    assert await reasons(daemon) == {str(single): None, str(full): "below_fee"}

    await daemon.start()
    await scene.completes(single)
    await scene.skips(below_fee=1)
    report, _ = await scene.close_books()
    assert report["profit_lamports"] > 0 and (await net.run_head(full)).turns == 0


async def test_many_doubtful_runs_take_few_simulations(scene, net):
    await net.set_faults(resource_fee=100)
    await net.place_runs(2 * MAX_SIMULATIONS, SINGLE, reward=100_000)
    assert set((await reasons(scene.prepare())).values()) == {None}
    assert await scene.calls("simulateTransaction") == MAX_SIMULATIONS
