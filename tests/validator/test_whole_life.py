"""A real model's whole life on Agave, through the client and the daemon."""

from solana.rpc.async_api import AsyncClient

from cranker import curta
from cranker.curta import ModelConfig, RunState
from cranker.curta.client import Client
from cranker.localnet.standin.llama.packing import pack
from cranker.localnet.standin.llama.seeded import random_checkpoint
from cranker.localnet.standin.models import PROTOCOL_SHARE_BPS, REFERENCE_REWARD
from cranker.localnet.standin.program import PROGRAM_ID
from tests.standin import reference
from tests.support.commands import succeeded
from tests.support.daemon import Daemon
from tests.validator.test_daemon import all_booked

DEPOSIT, REWARD, SHARE_BPS, ROYALTY = 10**10, REFERENCE_REWARD, PROTOCOL_SHARE_BPS, 7_000
PROMPT, TOKENS = "a café", 12


async def test_publish_open_starve_fund_complete_settle_claim_and_close(validator, tmp_path):
    checkpoint = random_checkpoint(ModelConfig(64, 172, 5, 8, 4, 600, 32))
    weights = pack(checkpoint, section_bytes=250_000)
    net = validator
    async with AsyncClient(net.rpc_url) as rpc:
        client, fee_vault = Client(rpc, PROGRAM_ID), curta.fee_vault_address(PROGRAM_ID)
        vault_lamports = await net.balance(fee_vault)
        publisher, opener, stranger, wallet = [await net.new_wallet(DEPOSIT) for _ in range(4)]

        model = await client.publish_model(
            publisher,
            name="seeded",
            config=weights.config,
            sections=weights.sections,
            weights_hash=weights.weights_hash,
            royalty=ROYALTY,
        )
        published = await client.get_model(model)
        run = await client.open_run(opener, model, PROMPT, max_tokens=TOKENS, budget=REWARD)

        # The daemon never sends a turn that would starve a run, so a stranger does.
        starving = curta.turn_instruction(
            PROGRAM_ID,
            cranker=stranger.pubkey(),
            run=run,
            model=model,
            metadata=published.sections[0].address,
            weights=[published.sections[1].address],
            expected_turn=0,
            nonce=0,
        )
        await net.rpc.transact([starving], stranger)
        assert (await net.run_head(run)).state is RunState.STARVED

        async def completed():
            return (await net.run_head(run)).state is RunState.COMPLETE

        async with Daemon(net, wallet, tmp_path) as daemon:
            await daemon.ready()
            await client.fund_run(opener, run, 10**7)
            await daemon.until(completed, timeout_s=240)
            await all_booked(net, daemon)
            assert await daemon.stop() == 0
        await succeeded(daemon, "wallet", "sweep")
        told = await client.get_run(run)
        assert list(told.tokens) == reference.generate(checkpoint, PROMPT, TOKENS)

        await client.settle_run(stranger, run)
        await client.claim_royalties(publisher, model)
        await client.close_run(opener, run)

        async def fees(payer):
            return sum(paid.meta["fee"] for paid in await net.paid_by(payer))

        async def rent(data_bytes):
            return await net.rpc.call("getMinimumBalanceForRentExemption", data_bytes)

        rewards, royalties = told.head.turns * REWARD, TOKENS * ROYALTY
        share = (rewards + royalties) * SHARE_BPS // 10_000
        sizes = {section.address: section.account_bytes for section in published.sections}
        sizes |= {model: curta.MODEL_BYTES, published.vault: 8}
        rents = {address: await rent(size) for address, size in sizes.items()}
        expected = rents | {
            run: 0,
            fee_vault: vault_lamports + share,
            publisher.pubkey(): DEPOSIT + royalties - sum(rents.values()) - await fees(publisher),
            opener.pubkey(): DEPOSIT - rewards - royalties - share - await fees(opener),
            stranger.pubkey(): DEPOSIT - await fees(stranger),
        }
        assert {address: await net.balance(address) for address in expected} == expected
        books = await net.books(wallet)
        assert await daemon.totals() == books.totals()
        assert await net.balance(wallet) == DEPOSIT + rewards - books.fees_lamports
        assert curta.ProgramError.INVALID_WEIGHTS not in books.failures
