"""Planning through the real RPC client, with the cluster's own strangers turning the runs."""

import pytest

from cranker.chain.rpc.node import Node
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.oracle import upcoming_sections
from cranker.model.actions import Doubt, WantPlan
from cranker.model.records import RunKey


async def check_plan(localnet, asker, address, *, turns, version=1, doubt=None):
    """Ask for a plan from the run's head, and hold it to the stand-in's private rule."""
    head, slot = await localnet.run_head(address), await localnet.slot()
    run = RunKey(address, head.opened_slot)
    asker.generations[run] += bool(doubt)
    asker.sections.want(WantPlan(run, head, slot, head.turns + 50, asker.generations[run], doubt))
    indexes = range(head.turns, head.turns + turns)
    await asker.until(lambda: indexes[-1] in asker.turns(run))
    data = (await localnet.account(address)).data
    expected = upcoming_sections(standin_model("sections40"), data, turns, version=version)
    assert [asker.turns(run)[index].sections for index in indexes] == expected
    assert asker.turns(run)[head.turns].core == head.core


@pytest.mark.parametrize(("rehearse", "turns"), [(True, 30), (False, 1)])
async def test_plans_follow_a_rival_and_an_upgrade(localnet, start, rehearse, turns):
    wallet = await localnet.new_wallet(0)  # as in a dry run
    run = await localnet.open_run("sections40", max_tokens=2)
    async with Node([localnet.rpc_url]) as node:
        asker = start(node, payer=wallet.pubkey, rehearse=rehearse)
        await check_plan(localnet, asker, run, turns=turns)
        await localnet.turn_run(run, 3)
        await check_plan(localnet, asker, run, turns=turns)
        await localnet.upgrade_program()
        await check_plan(localnet, asker, run, turns=turns, version=2, doubt=Doubt.UPGRADE)
    assert {event.rehearsed for event in asker.events} == {rehearse}


async def test_a_faulty_lagging_node_only_delays_rehearsal(localnet, start):
    wallet = await localnet.new_wallet()
    run = await localnet.open_run("sections40", max_tokens=2)
    await localnet.set_faults(server_errors=0.15, truncated=0.15, lag_slots=3, lag_share=0.5)
    async with Node([localnet.rpc_url]) as node:
        await check_plan(localnet, start(node, payer=wallet.pubkey), run, turns=30)
