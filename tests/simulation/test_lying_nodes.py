"""Endpoints whose heights, statuses and refusals are not what they should be."""

import asyncio

import pytest
from solders.keypair import Keypair

from cranker.localnet.handle import SOL
from tests.daemon.scene import SINGLE

pytestmark = pytest.mark.localnet(blockhash_life_blocks=150)

LIES = [
    {"slot_as_height": True},
    {"height_off_by": 10**15},
    {"height_off_by": -(10**15)},
    {"statuses_need_history": True},
    {"behind_code": -32603, "lag_slots": 3, "lag_share": 0.3},
]


@pytest.mark.parametrize("lie", LIES, ids=lambda lie: next(iter(lie)))
async def test_runs_are_turned_with_exact_books_and_no_endpoint_is_blamed(scene, net, lie):
    await net.set_faults(**lie)
    run = await net.open_run(SINGLE, max_tokens=20)
    daemon = await scene.start()
    await scene.completes(run)
    await scene.close_books()
    assert not daemon.events("endpoint_down")


@pytest.mark.parametrize("lie", LIES, ids=lambda lie: next(iter(lie)))
async def test_a_slow_payout_is_booked_as_paid_and_signed_once(scene, net, lie):
    cold = Keypair().pubkey()
    await net.set_faults(**lie, send_delay_s=9)
    daemon = await scene.start(payout=cold, max_loss=100_000)
    [paid] = await daemon.until(lambda: daemon.events("paid_out"))
    await asyncio.sleep(90)
    assert await net.balance(cold) == paid["lamports"] == scene.ledger().total.withdrawals_lamports
    assert await net.balance(scene.wallet) == SOL // 10
    assert not daemon.events("payout_missed")


@pytest.mark.parametrize("status", [200, 413])
async def test_a_spent_data_allowance_is_a_spent_quota(scene, net, status):
    await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(5)
    await net.set_faults(data_cap_status=status)
    [down] = await daemon.until(lambda: daemon.events("endpoint_down"))
    assert "quota is spent" in down["problem"]
    await net.clear_faults()
    await scene.wins(20)
    assert not daemon.events("key_cap_learnt")
