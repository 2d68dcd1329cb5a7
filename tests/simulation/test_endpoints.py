"""Endpoints that fail, lag and fork."""

import asyncio
import random
from dataclasses import replace

from tests.daemon.scene import QUICK, SINGLE, turns_in, two_turns_a_slot

BAD_REPLIES = (
    "server_errors",
    "html",
    "truncated",
    "hangs",
    "unknown_codes",
    "errors_without_data",
    "lose_send_replies",
    "drop_sends",
)


async def start_on_two_endpoints(scene, **variables):
    second, _ = await scene.net.add_endpoint()
    return await scene.start(rpc_url=f"{scene.net.rpc_url},{second}", **variables)


async def test_one_endpoint_is_enough_whatever_it_does_to_some_replies(scene, net):
    run = await scene.open_endless(reward=80_000)
    await scene.start()
    await scene.wins(10)
    await net.set_faults(unknown_error_names=1.0, **dict.fromkeys(BAD_REPLIES, 0.05))
    for fault in BAD_REPLIES:
        await scene.at_least(2, lambda fault=fault: scene.count(fault))
        await net.set_faults(**{fault: 0.0})
    await scene.wins(15)
    await net.cancel_run(run)

    report, _ = await scene.close_books()
    assert report["turns_unknown"] == 0


@two_turns_a_slot
async def test_work_moves_to_another_endpoint_and_comes_back(scene, net):
    run = await scene.open_endless()
    daemon = await start_on_two_endpoints(scene, scan_interval=1)
    await scene.wins(10)

    for outage, back in [({"down": True}, {"down": False}), ({"hangs": 1.0}, {"hangs": 0.0})]:
        await net.set_faults(**outage)
        await scene.shows("cranker_endpoint_healthy", 1)
        await scene.wins(15)
        await net.set_faults(**back)
        await scene.shows("cranker_endpoint_healthy", 2)
        await scene.more(3, lambda: scene.calls("sendTransaction", endpoint=0))

    await net.set_faults(0, disabled_methods=["getProgramAccounts", "sendTransaction"])
    await net.set_faults(1, disabled_methods=["getSignatureStatuses", "getFeeForMessage"])
    await scene.more(2, lambda: scene.calls("getProgramAccounts", endpoint=1))
    await scene.wins(15)
    await daemon.ready()
    await net.cancel_run(run)
    await scene.close_books()


async def test_an_endpoint_on_another_cluster_is_refused(scene, net):
    second, _ = await net.add_endpoint()
    await net.set_faults(1, other_genesis=True)
    daemon = await scene.start(rpc_url=f"{net.rpc_url},{second}")
    await scene.completes(await net.open_run())

    await scene.close_books()
    assert len(daemon.events("endpoint_refused")) == 1
    assert set((await net.stats()).endpoint_calls[1]) == {"getGenesisHash"}


async def test_a_total_outage_is_waited_out(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)
    await net.set_faults(down=True)
    await scene.shows("cranker_ready", 0)
    expired = await daemon.metric("cranker_turns_total", outcome="expired")
    await scene.blocks(net.profile.blockhash_life_blocks + 10)
    assert await daemon.metric("cranker_turns_total", outcome="expired") == expired

    await net.set_faults(down=False)
    await scene.wins(20)
    await net.cancel_run(run)
    report, _ = await scene.close_books()
    assert report["turns_unknown"] == 0


async def test_a_node_with_no_history_and_no_confirmed_still_gives_exact_books(scene, net):
    await net.set_faults(no_history=True, refuse_confirmed=True, drop_sends=1.0)
    run = await net.open_run(SINGLE)
    daemon = await scene.start()
    await scene.at_least(1, lambda: daemon.metric("cranker_transactions_total", route="plain"))
    await net.set_faults(drop_sends=0.0)
    await scene.completes(run)

    report, _ = await scene.close_books()
    assert report["turns_unknown"] == 0


async def test_a_lagging_node_behind_a_balancer_never_moves_a_run_backwards(scene, net):
    run = await net.open_run(SINGLE, max_tokens=20)
    await scene.blocks(20)
    await net.set_faults(lag_slots=12, lag_share=0.3)
    await scene.start(scan_interval=1)
    await scene.completes(run)

    report, books = await scene.close_books()
    assert books.turns_won == turns_in(SINGLE, 20)
    # A run that went back would have turns that we had already won sent again.
    assert report["turns_duplicate"] == report["turns_lost"] == 0


async def test_turns_on_a_dead_fork_earn_nothing_and_are_turned_again(scene, net):
    run = await scene.open_endless()
    await scene.start(scan_interval=3_600)
    await scene.subscribed()
    for retry in (False, True):
        await scene.wins(10)
        await net.dead_fork(retry=retry)
    await scene.wins(10)
    await net.cancel_run(run)
    await scene.quiet()

    # The block that completes a run can die too, and no scan is due to find it again.
    brief = replace(QUICK, name="one transaction", matrix_bytes=(2_048,), turns_per_token=2)
    _, short = await asyncio.gather(net.dead_fork(), net.open_run(brief, prompt="a", max_tokens=1))
    await scene.completes(short)

    await scene.close_books()
    assert await scene.count("dead_forks") == 3


async def test_every_run_completes_with_exact_books_under_a_mix_of_faults(scene, net):
    chance, tokens = random.Random(1), 8
    await scene.blocks(10)  # or a lagging node would show the wallet before it was funded
    daemon = await start_on_two_endpoints(scene)
    runs = await asyncio.gather(
        *(net.open_run(SINGLE, max_tokens=tokens, reward=80_000) for _ in range(2))
    )

    def mix():
        return {fault: chance.choice([0.0, 0.0, 0.03, 0.1]) for fault in BAD_REPLIES} | {
            "unknown_error_names": chance.random(),
            "lag_slots": chance.choice([0, 3, 10]),
            "lag_share": 0.3,
            "ws_quiet": chance.random() < 0.3,
            "ws_drop_after_s": chance.choice([None, 1.0]),
            "request_rate": chance.choice([None, None, 40]),
            "dead_forks": 0.03,
            "retry_forked": chance.random() < 0.5,
        }

    async def shake():
        while True:
            down = chance.choice([0, 1, None, None, None])
            for endpoint in (0, 1):
                await net.set_faults(endpoint, down=endpoint == down, **mix())
            await net.wait_slots(15)

    shaking = asyncio.create_task(shake())
    try:
        await scene.at_least(turns_in(SINGLE, tokens), scene.won)
        runs += await asyncio.gather(net.open_run(max_tokens=tokens), net.open_run("quick-rule1"))
        await scene.completes(*runs)
    finally:
        shaking.cancel()
    await net.clear_faults()
    await net.wait_slots(3)  # the last block may have been one that dies
    await scene.completes(*runs)

    report, _ = await scene.close_books()
    assert report["turns_won"] == 3 * turns_in(SINGLE, tokens) + turns_in(QUICK, 2)
    assert report["turns_unknown"] == 0
    assert not [line for line in daemon.events("sending_halted") if line["reason"] != "stopping"]


async def test_a_command_reports_a_node_that_is_down_in_one_line(scene, net):
    await net.set_faults(down=True)
    code, _, err = await scene.prepare().command("wallet", "show")
    [line] = err.splitlines()
    assert code == 1 and line.startswith("cranker: the node did not answer")
