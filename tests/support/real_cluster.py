"""Four real Agave validators that lead in turn, at a distance, with the stand-in in genesis."""

import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from solders.account import Account
from solders.system_program import ID as SYSTEM_ID

from cranker.localnet.standin.models import REFERENCE_REWARD, config_accounts
from cranker.localnet.standin.program import AUTHORITY, program_accounts
from tests.support.gateway import DISTANCES_S
from tests.support.validator import RealChain
from tests.support.validator_rpc import PlainRpc

BINARY = os.environ.get("AGAVE_CLUSTER")
NO_BINARY = "AGAVE_CLUSTER is not set; see docs/development/validator.md"
ACCOUNT_LIMIT = 20_000_000
HOLDING_SLOTS = 10  # as built; stock Agave's 20 would never let one of four leaders wipe its queue

_CHECKOUT = Path(__file__).parents[2]
_HOST = "127.0.0.1"
_MOST_SECTION_BYTES = 500_000  # genesis may hold 10 MB


@dataclass(frozen=True)
class Ports:
    rpc: int
    ws: int
    near_rpc: int  # at no distance and uncounted, for whoever sets the scene and checks the books
    near_ws: int
    control: int


def _genesis(models, reward):
    accounts = program_accounts() | (config_accounts(reward) if reward else {})
    accounts[AUTHORITY.pubkey()] = Account(10**15, b"", SYSTEM_ID)
    for model in models:
        sizes = tuple(min(size, _MOST_SECTION_BYTES) for size in model.matrix_bytes)
        accounts |= replace(model, matrix_bytes=sizes).accounts()
    return b"".join(
        bytes(address)
        + bytes(account.owner)
        + struct.pack("<Q?Q", account.lamports, account.executable, len(account.data))
        + account.data
        for address, account in accounts.items()
    )


def _neighbours():
    """Listeners on two ports in a row, since a client takes the next for the websocket."""
    while True:
        first = socket.create_server((_HOST, 0))
        try:
            return first, socket.create_server((_HOST, first.getsockname()[1] + 1))
        except OSError:
            first.close()


@contextmanager
def running(models, *, reward=REFERENCE_REWARD, seed=0):
    """Blocks while it starts. Every validator replays every turn, so models should be `light`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="validators-")))
        (folder / "accounts").write_bytes(_genesis(models, reward))
        listeners = [*_neighbours(), *_neighbours(), socket.create_server((_HOST, 0))]
        for listener in listeners:
            stack.enter_context(listener)
        relays = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in DISTANCES_S]
        for relay in relays:
            relay.bind((_HOST, 0))
        descriptors = [each.fileno() for each in listeners + relays]
        command = "unshare", "--net", "--map-root-user", sys.executable, "-m"
        arguments = "tests.support.gateway", Path(BINARY).absolute(), "accounts", seed, *descriptors
        gateway = subprocess.Popen(
            [*command, *map(str, arguments)],
            cwd=folder,
            # With no SOLANA_METRICS_CONFIG, Agave reports to nobody.
            env={"PATH": f"{os.environ['PATH']}:/usr/sbin", "PYTHONPATH": str(_CHECKOUT)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context((folder / "log").open("wb")),
            pass_fds=descriptors,
            start_new_session=True,
        )
        stack.enter_context(gateway)
        stack.callback(os.killpg, gateway.pid, signal.SIGKILL)
        if gateway.stdout.readline() != b"ready\n":
            raise RuntimeError(f"the cluster ended:\n{(folder / 'log').read_text()[-3_000:]}")
        yield Ports(*(each.getsockname()[1] for each in listeners))


class RealCluster(RealChain):
    """`async with RealCluster(ports) as net`. With `near`, its URLs are at no distance."""

    def __init__(self, ports, *, reward=REFERENCE_REWARD, near=False):
        super().__init__(reward)
        self._ports = ports
        self.rpc_url = f"http://{_HOST}:{ports.near_rpc if near else ports.rpc}"
        self.ws_url = f"ws://{_HOST}:{ports.near_ws if near else ports.ws}"

    async def __aenter__(self):
        self.rpc = await PlainRpc(f"http://{_HOST}:{self._ports.near_rpc}").__aenter__()
        await self.set_faults()
        return self

    async def __aexit__(self, *failure):
        await self.rpc.__aexit__(*failure)

    async def set_faults(self, send_rate=None):
        await self._order(send_rate=send_rate)

    async def stop_validator(self, number):
        """For good. The first keeps the history, so it must stay."""
        await self._order(stop=number)

    async def calls(self):
        """Over HTTP, by method."""
        return Counter((await self._order())["calls"])

    async def identities(self):
        """In the order of `DISTANCES_S`."""
        return (await self._order())["identities"]

    async def _order(self, **order):
        url = f"http://{_HOST}:{self._ports.control}"
        async with self.rpc.http.post(url, json=order) as reply:
            return await reply.json()
