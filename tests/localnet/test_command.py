import asyncio
import os
import signal
import socket
import stat
from contextlib import asynccontextmanager, suppress
from io import StringIO
from subprocess import PIPE

import aiohttp
import psutil
import pytest
from dotenv import dotenv_values
from solders.keypair import Keypair

from cranker.localnet.handle import LocalnetError
from tests.localnet.client import CONFIRMED, Client
from tests.support.forks import fork
from tests.support.waiting import until


@asynccontextmanager
async def command(*arguments):
    process = await fork(
        *("cranker", "localnet", "--profile", "fast", "--model", "quick", *map(str, arguments)),
        env=dict(os.environ),
        cwd=".",
        stdout=PIPE,
        stderr=PIPE,
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
async def test_it_prints_working_settings_and_leaves_no_process(tmp_path, monkeypatch, stop, code):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    key_path = tmp_path / "my keys" / "key.json"
    async with command("--keypair", key_path, "--rival", "eager:700", "--forever") as process:
        lines = [(await process.stdout.readline()).decode() for _ in range(4)]
        settings = dotenv_values(stream=StringIO("".join(lines)))
        assert settings["CRANKER_KEYPAIR"] == str(key_path)
        assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
        wallet = Keypair.from_json(key_path.read_text()).pubkey()
        async with aiohttp.ClientSession() as session:
            rpc = Client(None, session, settings["CRANKER_RPC_URL"])
            assert (await rpc.call("getBalance", str(wallet), CONFIRMED))["value"] == 10**10
            program = await rpc.call("getAccountInfo", settings["CRANKER_PROGRAM_ID"])
            assert program["value"]["executable"]
        [cluster] = psutil.Process(process.pid).children()
        process.send_signal(stop)
        _, notes = await process.communicate()
    assert process.returncode == code
    assert b"stand-in" in notes
    assert b"Traceback" not in notes
    await until(lambda: has_ended(cluster))


async def test_a_taken_port_is_named_and_an_existing_key_is_kept(tmp_path):
    key_path = tmp_path / "key.json"
    key_path.write_text(key := Keypair().to_json())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        async with command("--port", port) as process:
            _, notes = await process.communicate()
    assert (process.returncode, notes.count(b"\n")) == (1, 1)
    assert str(port).encode() in notes
    async with command("--keypair", key_path, "--rival", "lazy") as process:
        _, notes = await process.communicate()
    assert (process.returncode, key_path.read_text()) == (2, key)
    assert b"no rival is named 'lazy'" in notes


@pytest.mark.real_clock
async def test_the_handle_says_when_the_cluster_has_died(localnet):
    waiting = asyncio.create_task(localnet.wait_slots(1_000))
    psutil.Process(localnet.pid).kill()
    with pytest.raises(LocalnetError, match="stopped"):
        await waiting
