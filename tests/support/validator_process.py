"""Starts and stops `solana-test-validator` on loopback, with the stand-in in its genesis."""

import asyncio
import json
import random
import shutil
import socket
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp

from cranker.localnet.standin.models import REFERENCE_REWARD, config_accounts, standin_model
from cranker.localnet.standin.program import AUTHORITY, program_accounts
from tests.support.validator import RealChain
from tests.support.validator_rpc import PlainRpc, base64_of, poll

BINARY = shutil.which("solana-test-validator")
NO_BINARY = "solana-test-validator is not on PATH; see docs/development/validator.md"

_PORTS = 40


def _free_ports():
    """The first of a free block, below the range that the kernel hands out to clients."""
    while True:
        first = random.SystemRandom().randrange(20_000, 32_000, _PORTS)
        try:
            for port in range(first, first + _PORTS):
                for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
                    with socket.socket(type=kind) as probe:
                        probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        return first


class ValidatorProcess:
    def __init__(self, folder, accounts):
        self._folder, self._process = folder, None
        port = _free_ports()
        self.rpc_url, self.ws_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port + 1}"
        self._flags = [
            *("--bind-address", "127.0.0.1", "--rpc-port", port, "--faucet-port", port + 2),
            *("--gossip-port", port + 3, "--dynamic-port-range", f"{port + 4}-{port + _PORTS}"),
            *("--ledger", folder / "ledger", "--limit-ledger-size", 50_000_000, "--log"),
            *("--mint", AUTHORITY.pubkey(), "--account-dir", folder / "accounts"),
        ]
        (folder / "accounts").mkdir()
        for address, account in (program_accounts() | accounts).items():
            fields = {
                "lamports": account.lamports,
                "data": [base64_of(account.data), "base64"],
                "owner": str(account.owner),
                "executable": account.executable,
                "rentEpoch": 0,
            }
            entry = json.dumps({"pubkey": str(address), "account": fields})
            (folder / "accounts" / f"{address}.json").write_text(entry)

    @property
    def pid(self):
        return self._process.pid

    async def start(self):
        """Returns once new blocks are confirmed. A second start carries on the same ledger."""
        # This environment has no SOLANA_METRICS_CONFIG, so nothing is reported anywhere.
        environment = {"HOME": str(self._folder), "RUST_LOG": "warn"}
        log_path = self._folder / "validator.log"
        with log_path.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                BINARY, *map(str, self._flags), stdout=log, stderr=log, env=environment
            )
        async with PlainRpc(self.rpc_url) as rpc:

            async def answering():
                if self._process.returncode is not None:
                    raise RuntimeError(f"the validator ended:\n{log_path.read_text()[-3_000:]}")
                try:
                    return (await rpc.ask("getHealth")).get("result") == "ok"
                except aiohttp.ClientError:
                    return False

            await poll(answering, timeout_s=150, interval_s=0.25)
            await rpc.reach(await rpc.slot() + 2, "confirmed")

    async def stop(self):
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()


class Validator(RealChain):
    """`async with Validator(["stories15M"]) as net`. Models and the reward are set in genesis."""

    def __init__(self, models=("quick",), *, reward=REFERENCE_REWARD):
        super().__init__(reward)
        self._accounts = config_accounts(reward) if reward else {}  # None: no Config yet
        for name in models:
            self._accounts |= standin_model(name).accounts()

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="validator-")))
            self.process = ValidatorProcess(folder, self._accounts)
            self.rpc_url, self.ws_url = self.process.rpc_url, self.process.ws_url
            stack.push_async_callback(self.process.stop)
            await self.process.start()
            self.rpc = await stack.enter_async_context(PlainRpc(self.rpc_url))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def restart(self):
        """Kills the validator and starts it again on the same ledger and ports."""
        await self.process.stop()
        await self.process.start()
