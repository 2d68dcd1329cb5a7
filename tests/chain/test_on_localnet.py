from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import transfer
from solders.transaction import Transaction

from cranker.chain.accounts import ELF_OFFSET, deployed_slot, program_data_address
from cranker.chain.compute_budget import budget_instructions
from cranker.chain.rpc.node import Node
from tests.support.waiting import until


async def test_a_transaction_can_be_followed_from_quote_to_record(localnet):
    payer, payee = await localnet.new_wallet(10**9), Pubkey.new_unique()
    async with Node([localnet.rpc_url]) as node:
        amount = await node.rent_exempt_lamports(0)
        pay = transfer({"from_pubkey": payer.pubkey(), "to_pubkey": payee, "lamports": amount})
        blockhash = await node.latest_blockhash()
        message = Message.new_with_blockhash(
            [*budget_instructions(10_000, 100_000, 700), pay], payer.pubkey(), blockhash.hash
        )
        transaction = Transaction([payer], message, blockhash.hash)
        [signature] = transaction.signatures
        assert (await node.position()).block_height < blockhash.last_valid_height
        assert await node.fee_for(message) == 5007

        async def simulated():
            simulation = await node.simulate(transaction, accounts=[payee])
            return simulation.failure is None and simulation

        assert (await until(simulated)).accounts[0].lamports == amount
        await node.send(bytes(transaction))
        landed = await until(lambda: node.transaction(signature))
        assert landed.balance_changes[payer.pubkey()] == -amount - 5007
        assert (landed.compute_limit, landed.priority_fee_lamports) == (10_000, 7)

        [status] = (await node.statuses([signature], history=True)).value
        assert (status.slot, status.failure, status.confirmed) == (landed.slot, None, True)
        assert [e.signature for e in await node.signatures_for(payee, limit=5)] == [signature]
        assert await node.first_available_block() <= landed.slot
        assert await node.recent_price_minimums()


async def test_the_program_and_its_accounts_can_be_read(localnet):
    run = await localnet.open_run(max_tokens=2)
    async with Node([localnet.rpc_url]) as node:
        read = await node.accounts([program_data_address(localnet.program_id)], length=49)
        assert read.value[0].data[ELF_OFFSET:] == b"\x7fELF"
        assert deployed_slot(read.value[0].data) <= read.slot

        async def scanned():
            scan = await node.program_accounts(localnet.program_id, [(0, b"CURTARUN")], length=8)
            return {address: account.data for address, account in scan.value.items()}

        assert await until(scanned) == {run: b"CURTARUN"}
