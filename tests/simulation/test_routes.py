"""Bundles, wallets and rate limits."""

import asyncio

import pytest

from tests.daemon.scene import SINGLE, two_turns_a_slot

WALLET_RENT = 128 * 5_080


@pytest.mark.localnet(account_limit=4_500_000)  # room for a whole bundle
async def test_bundles_land_with_their_tips_and_plain_sends_take_over_from_a_dead_engine(
    scene, net
):
    key = "a-key-for-the-engine"
    await net.set_faults(drop_sends=1.0, bundle_rate=10, bundle_key=key)
    run = await scene.open_endless()
    await scene.start(bundle_url=net.bundle_url, bundle_rate=10, bundle_key=key)
    await scene.wins(20)
    await net.set_faults(drop_sends=0.0, bundles_down=True)
    await scene.wins(40)
    await net.cancel_run(run)

    report, _ = await scene.close_books()
    assert report["tips_lamports"] >= 1_000 * await scene.count("bundles_landed") > 0


@two_turns_a_slot
async def test_a_low_wallet_is_named_once_and_used_when_funded(scene, net):
    poor = await net.new_wallet(WALLET_RENT + 1_000)
    runs = await asyncio.gather(scene.open_endless(), scene.open_endless())
    daemon = await scene.start([scene.wallet, poor])
    await scene.wins(30)
    await scene.shows("cranker_wallet_low", 1, wallet=str(poor.pubkey()))
    assert (await net.books(poor)).landed == 0

    await net.fund(poor, 10**9)

    async def won():
        return (await net.books(poor, entries=False)).turns_won

    await scene.at_least(10, won)
    await asyncio.gather(*map(net.cancel_run, runs))

    report, _ = await scene.close_books()
    assert [line["wallet"] for line in daemon.events("wallet_low")] == [str(poor.pubkey())]
    assert len(daemon.events("wallet_funded")) == 1
    assert report["deposits_lamports"] == 10**9


async def test_a_limit_on_sends_is_learnt_from_refusals(scene, net):
    await net.set_faults(send_rate=10, retry_after_s=1)
    run = await scene.open_endless()
    await scene.start()
    await scene.wins(90)
    await net.cancel_run(run)

    _, books = await scene.close_books()
    assert max(entry.price for entry in books.entries if entry.run) < 2_000, "a 429 is no floor"
    assert await scene.count("rate_limited") <= books.turns_won / 3
    assert books.profit_lamports > 0


async def test_set_limits_are_kept_to(scene, net):
    run = await net.open_run(SINGLE, max_tokens=3)
    # A busy machine can bunch up requests that left evenly, so the endpoint allows some more.
    await net.set_faults(send_rate=10, request_rate=30)
    await scene.start(send_rate=5, rpc_rate=15)
    await scene.completes(run)

    await scene.close_books()
    assert await scene.count("rate_limited") == 0


async def test_another_daemons_tipped_funding_is_no_withdrawal(scene, net):
    watcher = await scene.start(allow_openers=net.program_id)  # so that it turns nothing
    await watcher.ready()
    other = await scene.start(bundle_url=net.bundle_url)
    await scene.completes(await net.open_run(SINGLE))
    await scene.close_books(other)
    await asyncio.sleep(130)
    _, books = await scene.close_books(watcher)
    assert books.tips_lamports
    assert not watcher.events("wallet_withdrawal")


@pytest.mark.localnet(epoch_slots=128)
async def test_funding_goes_without_a_tip_when_the_tip_makes_it_fail(scene, net):
    await net.change_rent(6_960)  # the tip accounts are then short of their rent
    await scene.start(bundle_url=net.bundle_url)
    await scene.completes(await net.open_run(SINGLE))
    assert (await scene.books()).failures["InsufficientFundsForRent"]
