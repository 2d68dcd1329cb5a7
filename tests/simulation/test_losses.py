"""Never bleeding: loss limits, changes of fee, and prices."""

import asyncio

from tests.daemon.scene import BASE_FEE, SINGLE, worst_fall


async def test_a_front_runner_on_one_run_costs_less_than_the_limit_and_spares_the_rest(scene, net):
    bait, honest = await asyncio.gather(
        scene.open_endless(opener=await net.new_wallet()), net.open_run(SINGLE, max_tokens=10)
    )
    await net.add_rival("front-runner", runs=[bait])
    await scene.start(max_loss_per_hour=150_000)
    await scene.completes(honest)

    async def tries_of_bait():
        return sum(entry.run == bait for entry in (await scene.books()).entries)

    await scene.at_least(1, tries_of_bait)
    await net.cancel_run(bait)

    _, books = await scene.close_books()
    assert 0 < -sum(entry.net_lamports for entry in books.entries if entry.run == bait) <= 150_000
    assert worst_fall(books.entries) <= 150_000


async def test_both_limits_hold_across_restarts_against_a_front_runner_on_forty_runs(scene, net):
    hourly, total = 150_000, 200_000
    openers = await asyncio.gather(*(net.new_wallet() for _ in range(40)))
    await asyncio.gather(*(net.open_run(SINGLE, opener=opener) for opener in openers))
    await net.add_rival("front-runner")

    async def loss():
        return -(await scene.books()).profit_lamports

    daemon = await scene.start(max_loss_per_hour=hourly, max_loss=total)
    await scene.at_least(1, loss)
    await scene.restart()
    # Blown fuses hold a part of the limit until what they signed has expired.
    await scene.at_least(hourly - 4 * BASE_FEE + 1, loss)
    await scene.quiet()
    await scene.halts("hourly_loss_limit")
    assert await loss() <= hourly
    assert (await daemon.get("/readyz"))[0] == 503
    await daemon.until(lambda: daemon.events("sending_halted"))

    await scene.restart()
    await scene.halts("hourly_loss_limit")
    assert await loss() <= hourly

    await scene.restart(max_loss_per_hour="1 SOL")
    await scene.at_least(total - 4 * BASE_FEE + 1, loss)
    await scene.quiet()
    await scene.halts("total_loss_limit")
    await scene.close_books()
    assert hourly < await loss() <= total


async def test_a_fee_on_requested_compute_drops_runs_before_any_loss(scene, net):
    await scene.start()
    await scene.completes(await net.open_run(SINGLE, max_tokens=1))
    await scene.quiet()
    landed = (await scene.books()).landed
    await net.set_faults(resource_fee=100)
    await net.wait_slots(50)  # a quote is trusted for three seconds

    await net.open_run(SINGLE)
    await scene.skips(below_fee=1)
    assert (await scene.books()).landed == landed

    await scene.completes(await net.open_run(SINGLE, max_tokens=1, reward=200_000))
    await scene.close_books()


async def runs_of_three_openers(scene):
    for _ in range(3):
        await scene.open_endless(opener=await scene.net.new_wallet())


async def test_sending_stops_when_several_openers_runs_do_not_pay_and_resumes_by_itself(scene, net):
    limit = 200_000
    await runs_of_three_openers(scene)
    daemon = await scene.start(max_loss_per_hour=limit)
    await scene.wins(20)
    await net.set_faults(withhold_rewards=True)
    await scene.halts("unpaid")
    await net.wait_slots(10)
    sent = await scene.calls("sendTransaction")
    await net.wait_slots(15)
    assert await scene.calls("sendTransaction") == sent

    def money():
        total = scene.ledger().total
        return total.rewards_lamports, total.fees_lamports

    books = await scene.books()
    await daemon.until(lambda: money() == (books.rewards_lamports, books.fees_lamports))
    assert 0 < worst_fall(books.entries) <= limit
    assert (await daemon.report())["profit_lamports"] == books.profit_lamports

    await asyncio.sleep(60)
    assert 0 < (await scene.books()).failed - books.failed <= 4, "one turn at each try"
    await net.clear_faults()
    await scene.wins(40)


async def test_restarts_do_not_renew_the_limit_for_unpaid_turns_on_a_node_with_no_history(
    scene, net
):
    limit = 100_000
    await net.set_faults(withhold_rewards=True, no_history=True)
    await runs_of_three_openers(scene)
    daemon = await scene.start(max_loss=limit)

    async def halted():
        return await daemon.metric("cranker_halted")

    await scene.halts("unpaid")
    for _ in range(6):
        await scene.restart()
        await daemon.until(halted)
    await scene.quiet()
    assert 0 < -(await scene.books()).profit_lamports <= limit


async def test_a_price_floor_is_paid_only_where_the_reward_covers_it(scene, net):
    await net.set_faults(price_floor=5_000)
    run = await net.open_run(SINGLE, max_tokens=2)
    await scene.start()
    await scene.completes(run)
    await scene.quiet()
    before = await scene.books()
    assert before.profit_lamports > 0

    await net.set_faults(price_floor=40_000)
    await net.open_run(SINGLE)
    await scene.skips(price_floor=1)
    _, books = await scene.close_books()
    assert books.totals() == before.totals()


async def test_a_reward_that_was_booked_and_never_paid_is_no_loss(scene, net):
    await net.set_faults(withhold_rewards=True)
    unpaid = await scene.open_endless(reward=300_000, opener=await net.new_wallet())
    daemon = await scene.start(max_loss=200_000, fuses="off")
    await daemon.until(lambda: daemon.events("books_corrected"))
    await net.cancel_run(unpaid)
    await net.clear_faults()
    await scene.restart()
    await scene.completes(await net.open_run(SINGLE))


async def test_turns_that_an_audit_could_not_see_are_counted_once_when_they_turn_up(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(10)
    await net.set_faults(no_history=True, hidden_statuses=0.3)
    await daemon.until(lambda: daemon.events("balance_unexplained"))
    await net.clear_faults()
    await net.cancel_run(run)
    await asyncio.sleep(70)
    await scene.close_books(corrected=True)
    await scene.accounts_for_every_lamport()
