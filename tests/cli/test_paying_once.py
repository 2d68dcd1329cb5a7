"""Whatever a node says of heights and statuses, a payment is made once and reported as made."""

import asyncio
import signal

import pytest
from solders.keypair import Keypair

from cranker.ledger.reports.report import read_report
from tests.simulation.daemon import Command
from tests.support.commands import refusal, started, succeeded
from tests.support.waiting import until

pytestmark = pytest.mark.localnet(slot_s=0.04)

AMOUNT = 20_000_000
LIES = {
    "slot_as_height": {"slot_as_height": True, "send_delay_s": 3.5},
    "height_a_little_high": {"height_off_by": 120, "send_delay_s": 4.5},
    "height_absurd": {"height_off_by": 10**15, "send_delay_s": 3.5},
    "no_cache": {"statuses_need_history": True},
    "no_statuses": {"hidden_statuses": 1},
    "no_cache_or_history": {"statuses_need_history": True, "no_history": True},
    "never_confirmed": {"never_confirmed": True},
    "lagging": {"slot_as_height": True, "lag_slots": 40, "lag_share": 0.5, "behind_code": -32603},
}


class Funding:
    async def prepare(self, net):
        self.net, self.run = net, await net.open_run("quick")
        self.before = (await net.run_head(self.run)).budget_deposited
        self.command = "opener", "fund", str(self.run), str(AMOUNT), "--yes"

    async def paid(self):
        return (await self.net.run_head(self.run)).budget_deposited - self.before


class Withdrawal:
    async def prepare(self, net):
        self.net, self.payee = net, Keypair().pubkey()
        self.command = "wallet", "withdraw", str(self.payee), str(AMOUNT), "--yes"

    async def paid(self):
        return await self.net.balance(self.payee)


async def prepared(kind, net):
    payment = kind()
    await payment.prepare(net)
    return payment


@pytest.fixture(params=[Funding, Withdrawal])
async def payment(request, localnet):
    return await prepared(request.param, localnet)


@pytest.fixture
async def withdrawal(localnet):
    return await prepared(Withdrawal, localnet)


async def sends(net):
    return (await net.stats(since_slot=2**62)).calls["sendTransaction"]


@pytest.mark.parametrize("lie", LIES)
async def test_it_is_paid_once_and_reported_as_paid(localnet, operator, payment, lie):
    await localnet.wait_slots(45)  # for a node that lags
    await localnet.set_faults(**LIES[lie])
    await succeeded(operator, *payment.command)
    await localnet.wait_slots(120 if "send_delay_s" in LIES[lie] else 3)
    assert await payment.paid() == AMOUNT


async def test_one_lying_endpoint_of_two_does_not_end_a_withdrawal(localnet, operator, withdrawal):
    honest, _ = await localnet.add_endpoint()
    operator.variables["rpc_url"] = f"{localnet.rpc_url},{honest}"
    await localnet.set_faults(0, **LIES["slot_as_height"], disabled_methods=["getLatestBlockhash"])
    await localnet.set_faults(1, drop_sends=1)
    await succeeded(operator, *withdrawal.command)
    assert await withdrawal.paid() == AMOUNT


@pytest.mark.parametrize("faults", [{"no_history": True}, {"slot_as_height": True}])
async def test_one_that_was_lost_is_replaced_once_that_is_proved(
    localnet, operator, payment, faults
):
    await localnet.set_faults(drop_sends=1, **faults)
    first = Command(operator, payment.command)
    await until(lambda: sends(localnet))
    first.kill()
    await first.wait()
    await localnet.wait_slots(155)
    await localnet.set_faults(drop_sends=0)
    await succeeded(operator, *payment.command)
    assert await payment.paid() == AMOUNT


@pytest.mark.parametrize("ended", [False, True])
@pytest.mark.real_clock
async def test_a_withdrawal_that_a_daemon_took_is_finished_by_the_repeat(
    localnet, operator, withdrawal, ended
):
    async def audited():
        return await operator.samples("cranker_wallet_balance_lamports")

    async with operator as daemon:
        await daemon.until(audited)
        await localnet.set_faults(disabled_methods=["getSignatureStatuses"])
        async with started(operator, *withdrawal.command) as first:
            await until(withdrawal.paid)
            await localnet.set_faults(down=True)
            assert "already running" in await refusal(operator, 1, *withdrawal.command)
            first.send_signal(signal.SIGINT)
            async with asyncio.timeout(60):
                _, err = await first.communicate()
        assert b"Traceback" not in err and b"same command again" in err
        if ended:
            await localnet.clear_faults()
            await daemon.until(lambda: daemon.events("paid_out"))
        async with started(operator, *withdrawal.command) as second:
            await second.stderr.readuntil(b"interrupted")
            await localnet.clear_faults()
            assert b"did land" in (await second.communicate())[1]
        assert await withdrawal.paid() == AMOUNT

        await succeeded(operator, *withdrawal.command)  # now it is meant
    total = read_report(operator.variables["state_dir"]).total
    assert await withdrawal.paid() == total.withdrawals_lamports == 2 * AMOUNT


async def test_a_withdrawal_is_not_replaced_while_nothing_shows_its_end(
    localnet, operator, withdrawal
):
    await localnet.set_faults(drop_sends=1, no_history=True)
    first = asyncio.create_task(operator.command(*withdrawal.command))
    await until(lambda: sends(localnet))
    await localnet.fund(withdrawal.payee, 2 * AMOUNT)
    *_, err = await first
    assert "not known" in err and "try again" not in err
    await localnet.set_faults(drop_sends=0)
    assert "not known" in await refusal(operator, 1, *withdrawal.command)
    assert await withdrawal.paid() == 2 * AMOUNT


@pytest.mark.parametrize("status", [200, 413])
async def test_a_spent_data_allowance_is_named(localnet, operator, payment, status):
    await localnet.set_faults(data_cap_status=status)
    assert "quota is spent" in await refusal(operator, 1, *payment.command)
