import asyncio
import errno
import os
import socket
import stat
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from types import NoneType

import pytest

from cranker.control.client import ask
from cranker.control.protocol import SOCKET_NAME, ControlError, NoDaemon, Refused
from cranker.control.server import ControlServer
from cranker.ledger.storage.database import locked
from tests.support.waiting import until


@dataclass
class Amount:
    lamports: int


async def double(amount):
    if amount.lamports < 0:
        raise Refused("it is negative")
    return Amount(2 * amount.lamports)


async def broken(_):
    raise ZeroDivisionError


async def asked(*arguments, **options):
    return await asyncio.to_thread(ask, *arguments, **options)


@asynccontextmanager
async def serving(folder):
    async def answers():
        with suppress(NoDaemon):
            return await asked(folder, "double", Amount, Amount(1))

    server = ControlServer(folder)
    server.add("double", Amount, double)
    server.add("broken", NoneType, broken)
    server.add("hang", NoneType, lambda _: asyncio.Event().wait())
    task = asyncio.create_task(server.run())
    await until(answers)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


@pytest.mark.parametrize("name", ["short", "long" * 50])
async def test_only_the_owner_may_ask_and_the_socket_goes_with_the_server(tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    async with serving(folder):
        assert stat.S_IMODE((folder / SOCKET_NAME).stat().st_mode) == 0o600
        assert await asked(folder, "double", Amount, Amount(2**62)) == Amount(2**63)
    assert list(folder.iterdir()) == []


async def test_a_socket_left_by_a_crash_is_no_daemon_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as left:
        left.bind(SOCKET_NAME)
    for folder in (tmp_path, tmp_path / "missing"):
        with pytest.raises(NoDaemon, match="no daemon is running"):
            await asked(folder, "double", Amount, Amount(1))
    async with serving(tmp_path):
        assert await asked(tmp_path, "double", Amount, Amount(4)) == Amount(8)


async def test_a_bad_request_is_refused_and_the_server_goes_on(tmp_path):
    async with serving(tmp_path):
        for command, arguments, words in [
            ("double", Amount(-1), "it is negative"),
            ("double", "text", "does not know this request"),
            ("treble", None, "does not know this request"),
            ("broken", None, "failed at this command"),
        ]:
            with pytest.raises(Refused, match=words):
                await asked(tmp_path, command, Amount, arguments)
        with pytest.raises(ControlError, match=r"did not answer within 0\.05 s"):
            await asked(tmp_path, "hang", NoneType, timeout_s=0.05)
        assert await asked(tmp_path, "double", Amount, Amount(3)) == Amount(6)


async def test_it_serves_where_modes_cannot_be_changed(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EINVAL, "Invalid argument")

    for name in ("chmod", "fchmod"):
        monkeypatch.setattr(os, name, refuse)
    async with asyncio.timeout(20), serving(tmp_path):
        assert await asked(tmp_path, "double", Amount, Amount(2)) == Amount(4)


async def test_a_locked_folder_is_never_said_to_have_no_daemon(tmp_path):
    with locked(tmp_path), pytest.raises(ControlError, match=f"process {os.getpid()}") as raised:
        await asked(tmp_path, "double", Amount, Amount(1))
    assert not isinstance(raised.value, NoDaemon)
    with pytest.raises(NoDaemon):
        await asked(tmp_path, "double", Amount, Amount(1))
