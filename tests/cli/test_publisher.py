import json
import os
import pty

import pytest
from solana.rpc.async_api import AsyncClient
from solders.pubkey import Pubkey

from cranker.cli.model_folder import MANIFEST, ReadyModel, read_model_folder, write_model_folder
from cranker.cli.publisher.progress import upload_progress
from cranker.curta.client import Client, Progress
from cranker.localnet.standin.llama.packing import pack
from cranker.localnet.standin.llama.seeded import random_checkpoint
from tests.support.checkpoints import save_checkpoint
from tests.support.commands import refusal, started, succeeded
from tests.support.publishing import model_files


@pytest.fixture
def folder(tmp_path):
    write_model_folder(tmp_path / "tale", ReadyModel(**model_files("a \x1b[2Jtale")))
    return tmp_path / "tale"


async def test_convert_publish_set_a_royalty_and_claim(localnet, operator, tmp_path):
    checkpoint = random_checkpoint()
    converting = "localnet", "convert", save_checkpoint(checkpoint, tmp_path)[0], "ready"
    await succeeded(operator, *converting)
    assert tuple(read_model_folder(tmp_path / "ready").sections) == pack(checkpoint).sections
    assert "not empty" in await refusal(operator, 2, *converting)

    publishing = "publisher", "publish", "ready", "--name", "a \x1b[2Jtale", "--yes"
    address = (await succeeded(operator, *publishing)).removesuffix("\n")
    await succeeded(operator, "publisher", "set-royalty", address, "7000", "--yes")
    async with AsyncClient(localnet.rpc_url) as rpc:
        client, model = Client(rpc, localnet.program_id), Pubkey.from_string(address)
        published = await client.get_model(model)
        assert (published.sealed, published.royalty) == (True, 7_000)
        await localnet.fund(published.vault, 21_000)

        [_, row, *_] = (await succeeded(operator, "publisher", "list", "--mine")).splitlines()
        assert row.split() == [address, "sealed", "0", "7,000", "21,000", "a", r"\x1b[2Jtale"]
        claim = await succeeded(operator, "publisher", "claim", address, "--yes", "--json")
        assert json.loads(claim)["cost"]["received"] == 21_000
        assert await client.get_royalties(model) == 0


@pytest.mark.real_clock
async def test_a_killed_upload_goes_on_and_pays_for_nothing_twice(localnet, operator, tmp_path):
    write_model_folder(tmp_path / "big", ReadyModel(**model_files(matrix_bytes=(200_000, 5_000))))
    publishing = "publisher", "publish", "big", "--yes", "--json"
    other = await localnet.new_wallet()
    async with AsyncClient(localnet.rpc_url) as rpc:
        client = Client(rpc, localnet.program_id)
        await client.publish_model(other, **model_files(matrix_bytes=(200_000, 5_000)))

    await localnet.set_faults(drop_sends=0.3)  # so that the upload lasts for several resends
    async with started(operator, *publishing) as first:
        await first.stderr.readuntil(b"Writing: 5")
        first.kill()
    await localnet.clear_faults()
    result = json.loads(await succeeded(operator, *publishing))
    assert result["cost"]["rent"] == 0
    assert await localnet.balance(operator.wallets[0]) == await localnet.balance(other)


async def test_a_wrong_hash_costs_nothing(localnet, operator, folder):
    manifest = json.loads((folder / MANIFEST).read_text())
    (folder / MANIFEST).write_text(json.dumps(manifest | {"weights_hash": "00" * 32}))
    before = await localnet.balance(operator.wallets[0])
    assert "HashMismatch" in await refusal(operator, 1, "publisher", "publish", folder, "--yes")
    assert await localnet.balance(operator.wallets[0]) == before


def test_a_terminal_gets_a_bar(monkeypatch):
    screen, terminal = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(terminal, "w") as stderr, os.fdopen(screen, "rb", 0) as reader:
        with monkeypatch.context() as patch:
            patch.setattr("sys.stderr", stderr)
            with upload_progress() as show:
                show(Progress("writing", 25, 100))
        shown = b""
        while b"25%" not in shown:
            shown += reader.read(4_096)
    assert "━".encode() in shown


@pytest.mark.parametrize(
    "lie", [{"statuses_need_history": True}, {"slot_as_height": True, "send_delay_s": 1.5}]
)
async def test_an_upload_pays_each_fee_once_on_a_node_that_misleads(
    localnet, operator, folder, lie
):
    await localnet.set_faults(**lie)
    before = await localnet.balance(operator.wallets[0])
    result = await succeeded(operator, "publisher", "publish", str(folder), "--yes", "--json")
    cost = json.loads(result)["cost"]
    assert before - await localnet.balance(operator.wallets[0]) <= cost["rent"] + cost["fees"]
