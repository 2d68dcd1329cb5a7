"""The direct route, before real validators."""

from cranker.chain.rpc.node import Node
from cranker.localnet.standin.models import REFERENCE_REWARD
from tests.support.daemon import Daemon
from tests.validator.test_daemon import complete


async def test_a_run_completes_where_the_node_refuses_every_send(validator, tmp_path):
    wallet = await validator.new_wallet()
    await validator.set_faults(send_rate=0)
    async with Daemon(validator, wallet, tmp_path) as daemon:
        await daemon.ready()
        run = await validator.open_run("stories15M", max_tokens=1)
        head = await complete(validator, daemon, run)
        await validator.wait_slots(4)
        assert await daemon.stop() == 0
        books = await validator.books(wallet)
        assert await daemon.totals() == books.totals()
    assert (books.turns_won, books.rewards_lamports) == (head.turns, head.turns * REFERENCE_REWARD)
    assert books.profit_lamports > 0

    async with Node([validator.rpc_url]) as node:
        block = await node.block(next(entry.slot for entry in books.entries if entry.turns_won))
    assert any(each.cost_units > 10**6 and 1_700 < each.rank < 12_500 for each in block)
