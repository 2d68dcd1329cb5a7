import asyncio

from msgspec.structs import replace

from cranker.chain.errors import Unavailable
from cranker.chain.rpc.node import Node
from cranker.ledger.audit.reconciler import Reconciler
from cranker.ledger.reports.report import read_report
from cranker.model.events import Audited
from cranker.model.records import Outcome
from tests.ledger.samples import auditor_of, booked, enter, open_ledger
from tests.support.waiting import until


async def test_the_books_follow_a_real_wallet_to_the_lamport(localnet, tmp_path):
    wallet = await localnet.new_wallet(10**9)
    async with Node([localnet.rpc_url]) as node, open_ledger(tmp_path) as ledger:
        auditor = auditor_of(ledger, node)

        async def check(after):
            while not ((status := (await node.statuses([after])).value[0]) and status.confirmed):
                await localnet.wait_slots(1)
            read = await node.accounts(
                [wallet.pubkey()], commitment="confirmed", min_slot=status.slot
            )
            return await auditor.check(wallet.pubkey(), read.slot, read.value[0].lamports)

        anchored = await check(await localnet.fund(wallet, 1))
        await localnet.fund(wallet, 7_000_000)
        await localnet.withdraw(wallet, 2_000_000)
        # Any transaction that the wallet signed can stand for one that nobody saw land.
        unseen = await localnet.withdraw(wallet, 1_000_000)
        unknown = booked(1, Outcome.UNKNOWN, wallet=wallet.pubkey())
        await enter(ledger, replace(unknown, signed=replace(unknown.signed, signature=unseen)))
        audited = await check(unseen)

    total = read_report(tmp_path).total
    assert (total.deposits_lamports, total.withdrawals_lamports) == (7_000_000, 2_005_000)
    assert (total.profit_lamports, total.unexplained_lamports) == (-1_005_000, 0)
    assert audited.balance_lamports - anchored.balance_lamports == 3_990_000


async def test_a_wallet_at_rest_costs_one_call_a_look_until_it_moves(localnet, tmp_path):
    wallet, calls, events = await localnet.new_wallet(10**9), [], []
    await localnet.wait_slots(4)
    node = Node([localnet.rpc_url], observe=lambda call: calls.append(call.method))
    async with node, open_ledger(tmp_path) as ledger, asyncio.TaskGroup() as group:
        auditor = auditor_of(ledger, node)
        reconciler = Reconciler(node, auditor, [wallet], emit=events.append, interval_s=0.02)
        task = group.create_task(reconciler.run())
        await until(lambda: calls[-5:] == ["getMultipleAccounts"] * 5)
        await localnet.withdraw(wallet, 2_000_000)
        await until(lambda: any(isinstance(e, Audited) and e.withdrawn_lamports for e in events))
        task.cancel()
    assert read_report(tmp_path).total.withdrawals_lamports == 2_005_000


async def test_no_wallets_first_audit_is_passed_on_before_every_wallets(localnet, monkeypatch):
    wallets, events = [await localnet.new_wallet() for _ in range(2)], []
    async with Node([localnet.rpc_url]) as node:
        reconciler, accounts = Reconciler(node, None, wallets, emit=events.append), node.accounts

        async def all_but_the_second(addresses, **options):
            if wallets[1].pubkey() in addresses:
                raise Unavailable("HTTP 503")
            return await accounts(addresses, **options)

        with monkeypatch.context() as patch:
            patch.setattr(node, "accounts", all_but_the_second)
            assert not await reconciler.reconcile()
        assert not any(isinstance(event, Audited) for event in events)
        assert await reconciler.reconcile()
    audited = [event.wallet for event in events if isinstance(event, Audited)]
    assert audited == [wallet.pubkey() for wallet in wallets]
