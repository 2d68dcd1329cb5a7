"""The operator is told when fuses stall because the node's fee quotes are too low."""

import json

import pytest

from cranker.chain.rpc.node import Node
from cranker.model.actions import Book
from cranker.model.records import Outcome
from cranker.sending.fee_check import FeeCheck
from tests.ledger.samples import booked


async def test_a_stall_under_false_quotes_is_named_in_the_log_and_the_status(scene, net):
    await net.set_faults(resource_fee=240, stale_fee_quotes=True)
    await scene.open_endless()
    daemon = await scene.start()
    [said] = await daemon.until(lambda: daemon.events("fees_misquoted"))
    assert said["quoted_lamports"] == 5_000 and said["charged_lamports"] > 300_000

    async def named():
        status = json.loads((await daemon.command("status", "--json"))[1])
        return not status["ok"] and f"charges {said['charged_lamports']:,}" in status["summary"]

    await daemon.until(named)


@pytest.mark.parametrize("ending", ["a true quote", "a win"])
async def test_the_blame_is_lifted(scene, net, ending):
    await net.set_faults(resource_fee=240, stale_fee_quotes=True)
    async with Node([net.rpc_url]) as node:
        check = FeeCheck(node, net.program_id, scene.wallet.pubkey)
        await check.compare()
        check.saw(Book(booked(1, Outcome.EXPIRED)))
        assert check.trouble
        if ending == "a win":
            check.saw(Book(booked(2, Outcome.WON)))
        else:
            await net.set_faults(stale_fee_quotes=False)
            await check.compare()
        assert check.trouble is None
