import asyncio

from solders.compute_budget import set_compute_unit_limit

from cranker import curta
from cranker.chain.rpc.node import Node
from cranker.localnet.standin.models import standin_model
from cranker.model.actions import WantPlan
from cranker.model.events import Planned
from cranker.model.records import RunKey
from cranker.rehearsal.planner import Planner
from tests.support.waiting import until

LIMIT_INSTRUCTION_UNITS = 150


async def rehearse(net, run, payer, count, folder):
    head, events = await net.run_head(run), []
    async with Node([net.rpc_url]) as node:
        sections = Planner(
            node,
            program_id=net.program_id,
            payer=payer.pubkey,
            cache_dir=folder,
            rehearse=True,
            memory_bytes=2**29,
            cache_bytes=2**29,
            emit=events.append,
        )

        def planned():
            plans = [event for event in events if isinstance(event, Planned) and event.rehearsed]
            turns = [turn for plan in plans for turn in plan.turns]
            return len(turns) >= count and turns[:count]

        async with asyncio.TaskGroup() as tasks:
            planning = tasks.create_task(sections.run())
            sections.want(WantPlan(RunKey(run, head.opened_slot), head, 0, count, 0, None))
            turns = await until(planned)
            planning.cancel()
    return turns


async def test_rehearsed_sections_units_and_heads_are_the_validators(validator, tmp_path):
    model, wallet = standin_model("sections40"), await validator.new_wallet()
    run = await validator.open_run(model.name, max_tokens=1)
    plan = await rehearse(validator, run, wallet, 12, tmp_path)
    assert {len(turn.sections) for turn in plan} == {1, 2}

    for turn in plan:
        assert (await validator.run_head(run)).core == turn.core
        instruction = curta.turn_instruction(
            validator.program_id,
            cranker=wallet.pubkey(),
            run=run,
            model=model.address,
            metadata=model.metadata,
            weights=[model.sections[number] for number in turn.sections],
            expected_turn=turn.index,
            nonce=0,
        )
        await validator.rpc.transact([set_compute_unit_limit(1_400_000), instruction], wallet)

    used = [paid.meta["computeUnitsConsumed"] for paid in await validator.paid_by(wallet)]
    assert used == [turn.compute_units + LIMIT_INSTRUCTION_UNITS for turn in plan]
