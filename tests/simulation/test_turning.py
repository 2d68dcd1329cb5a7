"""Which turns are sent, and which are refused."""

import asyncio
from dataclasses import replace

from cranker.curta import ProgramError
from cranker.localnet.standin.models import standin_model
from tests.daemon.scene import QUICK, SINGLE, turns_in


def walking(rule, sections):
    return replace(
        QUICK,
        name=f"rule {rule}, {sections} sections",
        rule=rule,
        matrix_bytes=(2_048,) * sections,
        turns_per_token=sections + 20,
    )


async def test_rehearsal_finds_the_sections_of_any_rule_and_small_turns_are_packed(scene, net):
    models = [walking(rule, sections) for rule in (0, 1) for sections in (1, 63)]
    runs = await asyncio.gather(*(net.open_run(model, max_tokens=1) for model in models))
    await scene.start()
    await scene.completes(*runs)

    _, books = await scene.close_books()
    assert books.turns_won == sum(turns_in(model, 1) for model in models)
    assert books.failures[ProgramError.INVALID_WEIGHTS] == 0
    assert await scene.calls("simulateTransaction") <= 0.05 * books.turns_won
    assert books.landed - books.failed <= books.turns_won / 3


async def test_with_rehearsal_off_turns_are_found_by_probing(scene, net):
    models = [QUICK, standin_model("quick-rule1")]
    runs = await asyncio.gather(*(net.open_run(model, max_tokens=1) for model in models))
    await scene.start(rehearsal="off")
    await scene.completes(*runs)

    _, books = await scene.close_books()
    assert books.turns_won == sum(turns_in(model, 1) for model in models)
    assert books.failures[ProgramError.INVALID_WEIGHTS] == 0
    assert await scene.calls("simulateTransaction") >= books.turns_won


async def test_rehearsal_recovers_when_the_program_is_upgraded_in_mid_run(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(30)
    await net.upgrade_program()
    await scene.wins(60)
    await net.cancel_run(run)

    assert await daemon.metric("cranker_rehearsal_working") == 1
    await scene.close_books()
    assert await scene.calls("simulateTransaction") <= 6


async def test_each_refusal_has_its_reason_and_costs_nothing(scene, net):
    denied, stranger, friend = await asyncio.gather(*(net.new_wallet() for _ in range(3)))
    never_pays = standin_model("never-pays")
    *refused, failing, wanted = await asyncio.gather(
        net.open_run(opener=friend, reward=5_500),
        net.open_run(opener=friend, budget=30_000, reward=40_000),
        net.open_run(opener=denied),
        net.open_run(opener=stranger),
        net.open_run(never_pays, opener=friend),
        net.open_run("fails-at-6", opener=friend),
        net.open_run(opener=friend),
    )
    daemon = await scene.start(
        allow_openers=friend.pubkey(), allow_models=SINGLE.address, deny_openers=denied.pubkey()
    )
    await net.open_run(SINGLE, opener=denied)
    await scene.completes(wanted)
    await scene.skips(below_fee=1, underfunded=1, denied=3, would_fail=2)

    _, books = await scene.close_books()
    said = {line["run"]: line["reason"] for line in daemon.events("run_skipped")}
    reasons = ["below_fee", "underfunded", "denied", "denied", "would_fail", "would_fail"]
    assert [said[str(run)] for run in (*refused, failing)] == reasons
    assert {entry.run for entry in books.entries if entry.run} == {failing, wanted}
    assert (await net.run_head(failing)).turns == 5
    assert books.failures[ProgramError.CORE_ERROR] == 0


async def test_a_rivals_stale_turns_are_booked_and_the_run_goes_on(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(30)
    rival = await net.add_rival("front-runner")
    await scene.at_least(1, lambda: daemon.metric("cranker_turns_total", outcome="lost"))
    await net.remove_rival(rival)
    await scene.wins(20)
    await net.cancel_run(run)

    report, books = await scene.close_books()
    assert 1 <= report["turns_lost"] <= books.failed
    assert books.failures[ProgramError.STALE_TURN] >= 1


async def test_a_dry_run_plans_and_sends_nothing(scene, net):
    await net.open_run()
    await scene.start(dry_run="on")
    await scene.skips(dry_run=1)
    await net.wait_slots(10)

    report, _ = await scene.close_books()
    assert report["transactions"] == await scene.calls("sendTransaction") == 0


async def test_shards_share_the_runs_and_never_meet(scene, net):
    runs = await asyncio.gather(*(net.open_run(max_tokens=1) for _ in range(8)))
    daemons = [await scene.start(await net.new_wallet(), shard=f"{n}/2") for n in (0, 1)]
    await scene.completes(*runs)

    turned = []
    for daemon in daemons:
        _, books = await scene.close_books(daemon)
        turned.append({entry.run for entry in books.entries if entry.run})
    assert all(turned)
    assert sorted([*turned[0], *turned[1]]) == sorted(runs)


async def test_a_sponsors_runs_are_turned_at_a_loss_within_its_budget_and_settled(scene, net):
    sponsor, budget = await net.new_wallet(), 150_000
    ours, theirs = await asyncio.gather(net.open_run(opener=sponsor, reward=100), net.open_run())
    daemon = await scene.start(
        sponsor_openers=sponsor.pubkey(),
        sponsor_budget_per_hour=budget,
        settle_openers=sponsor.pubkey(),
        settle_grace=0,
        max_loss=40_000,
    )
    await scene.completes(ours, theirs)

    async def settled():
        return (await net.run_head(ours)).settled

    await daemon.until(settled)
    await scene.open_endless(opener=sponsor, reward=100)
    await scene.skips(sponsor_budget=1)
    await scene.completes(await net.open_run())
    # The rewards that an audit bears out may make room in the budget for one more turn.
    await scene.shows("cranker_at_risk_lamports", 0)

    report, _ = await scene.close_books()
    assert not (await net.run_head(theirs)).settled
    assert report["settles"] == 1
    assert 40_000 < -report["sponsored"]["profit_lamports"] <= budget
