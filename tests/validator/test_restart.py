"""The one case for a single validator, since a cluster cannot be killed and started again."""

import pytest

from cranker.curta import RunState
from tests.support.daemon import Daemon
from tests.support.validator_process import BINARY, NO_BINARY, Validator
from tests.validator.test_daemon import DEPOSIT, closed_books, complete, reach


@pytest.mark.skipif(BINARY is None, reason=NO_BINARY)
async def test_a_restart_of_the_validator_is_survived(tmp_path):
    async with (
        Validator(["quick", "stories15M"]) as net,
        Daemon(net, await net.new_wallet(DEPOSIT), tmp_path) as daemon,
    ):
        run = await net.open_run("stories15M", max_tokens=2)
        await reach(net, daemon, run, lambda head: head.turns >= 30)
        await net.restart()
        assert (await net.run_head(run)).state is RunState.RUNNING

        head = await complete(net, daemon, run)
        later = await complete(net, daemon, await net.open_run("quick", max_tokens=1))
        assert (await closed_books(net, daemon)).turns_won == head.turns + later.turns
