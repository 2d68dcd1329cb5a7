import asyncio
from dataclasses import replace

import pytest

from cranker import curta
from cranker.curta.client import Client, Declined, Refused
from cranker.curta.client.drafts import Draft
from cranker.curta.client.spending import Spender
from cranker.localnet.standin.llama.packing import pack
from cranker.localnet.standin.llama.seeded import TINY_SHAPE, random_checkpoint
from tests.support.publishing import model_files


async def assert_published(net, client, address, files):
    model = await client.get_model(address)
    assert model.sealed
    stored = [curta.decode_weights((await net.account(s.address)).data) for s in model.sections]
    assert [each.data for each in stored] == files["sections"]
    accounts = [address, model.vault, *(section.address for section in model.sections)]
    return sum([await net.balance(each) for each in accounts])


async def test_publishing_costs_what_it_said_through_lost_sends_and_429s(localnet, client, costs):
    publisher = await localnet.new_wallet()
    before, files, seen = await localnet.balance(publisher), model_files("a", (140_000, 2_400)), []
    await localnet.set_faults(
        drop_sends=0.1, lose_send_replies=0.1, send_rate=20, unknown_codes=0.05, price_floor=700
    )
    await localnet.wait_slots(20)

    address = await client.publish_model(publisher, **files, royalty=7, progress=seen.append)

    [cost] = costs
    assert await assert_published(localnet, client, address, files) == cost.rent
    fees = before - await localnet.balance(publisher) - cost.rent
    assert 0.85 * cost.fees <= fees <= cost.fees
    total = sum(map(len, files["sections"]))
    for stage in ("writing", "sealing"):
        done = [each.done_bytes for each in seen if each.stage == stage]
        assert (done[0], done[-1], sorted(done)) == (0, total, done)

    assert await client.publish_model(publisher, **files, royalty=7) == address
    assert len(costs) == 1
    assert list(await client.list_models(publisher=publisher.pubkey())) == [address]
    assert await client.list_models(publisher=address) == {}


async def test_an_upload_resumes_from_the_bitmap_without_version_1(
    localnet, client, costs, monkeypatch
):
    simulate = Spender.simulate

    async def before_v1(self, draft: Draft):
        return ("UnsupportedVersion", 0) if draft.needs_v1 else await simulate(self, draft)

    monkeypatch.setattr(Spender, "simulate", before_v1)
    publisher, files = await localnet.new_wallet(), model_files("b", (40_000, 2_400))
    before = await localnet.balance(publisher)
    await localnet.set_faults(drop_sends=0.3)

    def stop_midway(progress):
        if progress.done_bytes > 20_000:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await client.publish_model(publisher, **files, progress=stop_midway)
    await localnet.clear_faults()
    await localnet.wait_slots(4)
    address = await client.publish_model(publisher, **files, royalty=9)

    rent = await assert_published(localnet, client, address, files)
    assert [cost.rent for cost in costs] == [rent, 0]
    assert costs[1].transactions < costs[0].transactions - 25
    assert before - await localnet.balance(publisher) <= costs[0].total
    assert (await client.get_model(address)).royalty == 9
    with pytest.raises(Refused, match="version 1"):
        await client.open_run(publisher, address, "x" * 1_024, max_tokens=1, budget=10**6)


async def test_64_sections_and_an_address_that_was_sent_lamports(localnet, connection, client):
    publisher, files = await localnet.new_wallet(), model_files("c", (2_048,) * 63)

    async def spoil():
        while not (models := await client.list_models(publisher=publisher.pubkey())):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        [model] = models.values()
        await localnet.fund(model.sections[-1].address, 10**6)

    address, _ = await asyncio.gather(client.publish_model(publisher, **files), spoil())
    await assert_published(localnet, client, address, files)


async def test_a_model_that_would_not_seal_costs_nothing(localnet, connection, client, costs):
    publisher, poor = await asyncio.gather(localnet.new_wallet(), localnet.new_wallet(50_000_000))
    before, files = await localnet.balance(publisher), model_files()
    first, second, third = files["sections"]
    no_heads = curta.ModelConfig(8, 16, 1, 0, 0, 64, 512)

    for change, code in [
        ({"weights_hash": bytes(32)}, curta.ProgramError.HASH_MISMATCH),
        ({"sections": [first, third, second]}, curta.ProgramError.HASH_MISMATCH),
        ({"config": no_heads}, curta.ProgramError.INVALID_CONFIG),
    ]:
        with pytest.raises(Refused) as refused:
            await client.publish_model(publisher, **files | change)
        assert refused.value.code is code
    for change, words in [
        ({"sections": [first]}, "2 to 64 sections"),
        ({"sections": [first, b""]}, "section 1 has 0"),
        ({"sections": [first, bytes(10_483_713)]}, "10,483,712"),
        ({"name": "é" * 33}, "64 bytes"),
        ({"royalty": -1}, "does not fit"),
    ]:
        with pytest.raises(ValueError, match=words):
            await client.publish_model(publisher, **files | change)
    with pytest.raises(Refused, match="holds 50,000,000 lamports"):
        await client.publish_model(poor, **files)
    assert costs == []
    with pytest.raises(Declined):
        await Client(connection, localnet.program_id, approve=lambda _: False).publish_model(
            publisher, **files
        )

    await localnet.wait_slots(3)
    assert [await localnet.balance(each) for each in (publisher, poor)] == [before, 50_000_000]


async def test_a_large_vocabulary_is_sealed_in_the_transactions_that_were_quoted(
    localnet, client, costs
):
    weights = pack(random_checkpoint(replace(TINY_SHAPE, vocab_size=3_000)))
    files = {"config": weights.config, "weights_hash": weights.weights_hash}
    publisher = await localnet.new_wallet()
    before = await localnet.balance(publisher)
    await client.publish_model(publisher, name="words", sections=weights.sections, **files)
    [cost] = costs
    assert before - await localnet.balance(publisher) <= cost.total
