"""Taking every lamport out, before real validators."""

from solders.keypair import Keypair

from cranker.chain.keys.fuses import fuse_keys
from cranker.curta import RunState
from tests.support.commands import succeeded
from tests.support.daemon import Daemon

DEPOSIT = 10**9


async def test_a_payout_and_two_withdrawals_return_the_deposit_and_the_profit(validator, tmp_path):
    net = validator
    wallet, cold = await net.new_wallet(DEPOSIT), Keypair().pubkey()
    run = await net.open_run(max_tokens=4)

    async def completed():
        return (await net.run_head(run)).state is RunState.COMPLETE

    withdraw = "wallet", "withdraw", str(cold), "--yes"
    async with Daemon(net, wallet, tmp_path, payout=cold) as daemon:
        await daemon.until(lambda: daemon.events("paid_out"))
        await daemon.until(completed)
        await succeeded(daemon, *withdraw, "--all")
        assert await daemon.stop() == 0
    await succeeded(daemon, *withdraw, "--empty")

    report = await daemon.report()
    assert not any([await net.balance(key) for key in (wallet, *fuse_keys(wallet))])
    assert report["turns_won"] and not report["unexplained_lamports"]
    received = await net.balance(cold)
    assert received == report["withdrawals_lamports"] == DEPOSIT + report["profit_lamports"]
    assert "wallet_withdrawal" not in daemon.output
