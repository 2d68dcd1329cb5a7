"""Start a stand-in cluster in a process of its own, and direct it.

    async with Localnet("classic") as net:
        wallet = await net.new_wallet()
        run = await net.open_run("stories15M", max_tokens=2)

A method that changes the chain returns once the change is confirmed, which takes up to two slots:
gather several to share the wait. A method that reads sees the last slot that ended. None of them
meets a fault or counts as a call.
"""

import asyncio
import socket
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Any, Self, cast

from solders.account import Account
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.curta import RUN_HEAD_BYTES, RunHead, RunState, decode_run_head
from cranker.localnet import channel
from cranker.localnet.books import Books
from cranker.localnet.control import Stats
from cranker.localnet.profiles import profile_named
from cranker.localnet.stage import LocalnetError, RunOrder
from cranker.localnet.standin.models import StandinModel
from cranker.localnet.standin.program import PROGRAM_ID

__all__ = ["Books", "Localnet", "LocalnetError", "RunOrder", "Stats"]

SOL = 1_000_000_000
_DEADLINE_S = 120

Wallet = Pubkey | Keypair


class Localnet:
    program_id = PROGRAM_ID
    rpc_url: str
    ws_url: str
    bundle_url: str
    pid: int

    def __init__(
        self, profile: str = "classic", *, seed: int = 0, port: int = 0, **overrides: Any
    ) -> None:
        """`overrides` are fields of `Profile`. Port 0 means any that is free."""
        self.profile = profile_named(profile, **overrides)
        self._seed = seed
        self._port = port
        self._numbers = count()
        self._pending: dict[int, asyncio.Future[Any]] = {}

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            ours, theirs = socket.socketpair()
            stack.callback(ours.close)
            with theirs:
                self._process = await self._spawn(theirs)
            stack.push_async_callback(self._end_process)
            self.pid = self._process.pid
            reader, self._writer = await asyncio.open_connection(sock=ours)
            stack.callback(self._writer.close)
            self._receiver = asyncio.create_task(self._receive(reader))
            stack.callback(self._receiver.cancel)
            channel.write(self._writer, (self.profile, self._seed))
            if self.profile.takes_quic:
                await self._call("open_leaders_ports")
            self.rpc_url, self.ws_url = await self._call("add_endpoint", self._port)
            self.bundle_url = await self._call("start_bundle_engine")
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def ended(self) -> None:
        """Returns only if the cluster's process dies."""
        await self._process.wait()

    async def add_endpoint(self) -> tuple[str, str]:
        """Another node's RPC and websocket URLs. Endpoints are numbered from 0."""
        return cast(tuple[str, str], await self._call("add_endpoint", 0))

    async def set_faults(self, endpoint: int = 0, **switches: Any) -> None:
        """Set fields of `EndpointFaults` and `ClusterFaults`; the others stay as they are."""
        await self._call("set_faults", endpoint, switches)

    async def clear_faults(self) -> None:
        await self._call("clear_faults")

    async def dead_fork(self, *, with_turns: bool = True, retry: bool = False) -> int:
        """Abandon the next block (that holds a won turn) after readers have seen it.

        Returns its slot once it is gone. With `retry` its transactions go to the leader again.
        """
        return int(await self._call("dead_fork", with_turns, retry))

    async def fund(self, wallet: Wallet, lamports: int) -> Signature:
        return cast(Signature, await self._call("transfer", None, _address(wallet), lamports))

    async def withdraw(self, wallet: Keypair, lamports: int) -> Signature:
        """The wallet also pays the transfer's fee, which is not in its books."""
        return cast(Signature, await self._call("transfer", wallet, None, lamports))

    async def new_wallet(self, lamports: int = 10 * SOL) -> Keypair:
        wallet = Keypair()
        if lamports:
            await self.fund(wallet, lamports)
        return wallet

    async def execute(
        self, instructions: Sequence[Instruction], signers: Sequence[Keypair]
    ) -> Signature:
        """Commit a transaction that the first signer pays for, or raise if it fails."""
        return cast(Signature, await self._call("execute", instructions, signers))

    async def set_account(self, address: Pubkey, account: Account) -> None:
        await self._call("set_account", address, account)

    async def publish_model(self, model: str | StandinModel) -> Pubkey:
        """Opening a run does this too."""
        return cast(Pubkey, await self._call("publish_model", model))

    async def open_run(
        self,
        model: str | StandinModel = "quick",
        *,
        address: Pubkey | None = None,
        cancel_when_waiting: int | None = None,
        **order: Any,
    ) -> Pubkey:
        """`order` holds fields of `RunOrder`: max_tokens, reward, budget, opener, prompt, seed.

        `address` is that of a closed run, to use again. With `cancel_when_waiting` the opener
        cancels as soon as that many turns wait at the leader or are on their way to it.
        """
        run = await self._call("open_run", RunOrder(model, **order), address, cancel_when_waiting)
        return cast(Pubkey, run)

    async def keep_runs_open(self, count: int, orders: Sequence[RunOrder]) -> list[Pubkey]:
        """Open `count` runs, and another whenever one ends, going round `orders`."""
        return list(await self._call("keep_runs_open", count, orders))

    async def place_runs(
        self,
        count: int,
        model: str | StandinModel = "quick",
        *,
        state: RunState = RunState.RUNNING,
        settled: bool = False,
        **order: Any,
    ) -> list[Pubkey]:
        """Put runs in as if they had always been there: no transaction, no notification."""
        return list(await self._call("place_runs", count, RunOrder(model, **order), state, settled))

    async def turn_run(self, run: Pubkey, count: int = 1) -> None:
        """A stranger takes the next turns, all in one slot."""
        await self._call("turn_run", run, count)

    async def fund_run(self, run: Pubkey, lamports: int) -> None:
        await self._call("fund_run", run, lamports)

    async def cancel_run(self, run: Pubkey) -> None:
        await self._call("cancel_run", run)

    async def close_run(self, run: Pubkey) -> None:
        """Cancels and settles first, where that is still needed."""
        await self._call("close_run", run)

    async def upgrade_program(self, version: int = 2) -> None:
        await self._call("upgrade_program", version)

    async def change_rent(self, lamports_per_byte: int) -> None:
        """It changes as the next epoch begins, so give the profile few `epoch_slots`."""
        await self._call("change_rent", lamports_per_byte)

    async def add_rival(
        self,
        kind: str,
        price: int = 1_000,
        runs: Collection[Pubkey] | None = None,
        *,
        max_price: int = 10_000,
    ) -> Pubkey:
        """Returns its wallet. With no `runs` it turns every run, those opened later too."""
        return cast(Pubkey, await self._call("add_rival", kind, price, max_price, runs))

    async def remove_rival(self, rival: Pubkey) -> None:
        await self._call("remove_rival", rival)

    async def account(self, address: Pubkey, length: int | None = None) -> Account | None:
        return cast(Account | None, await self._call("account", address, length))

    async def balance(self, wallet: Wallet) -> int:
        account = await self.account(_address(wallet), 0)
        return account.lamports if account else 0

    async def run_head(self, run: Pubkey) -> RunHead:
        account = await self.account(run, RUN_HEAD_BYTES)
        if account is None:
            raise LocalnetError(f"there is no run at {run}")
        return decode_run_head(account.data)

    async def slot(self) -> int:
        return await self.wait_slots(0)

    async def wait_slots(self, count: int) -> int:
        deadline_s = _DEADLINE_S + count * self.profile.slot_s
        return int(await self._call("wait_slots", count, deadline_s=deadline_s))

    async def books(
        self, wallets: Wallet | Iterable[Wallet] | None = None, *, entries: bool = True
    ) -> Books:
        """The sum over these wallets and their fuses, or over everyone."""
        if isinstance(wallets, Pubkey | Keypair):
            wallets = [wallets]
        signers = None if wallets is None else [_address(wallet) for wallet in wallets]
        return cast(Books, await self._call("books", signers, entries))

    async def stats(self, since_slot: int = 0) -> Stats:
        """`since_slot` shortens `turns`; every count is from the start."""
        return cast(Stats, await self._call("stats", since_slot))

    async def _call(self, method: str, *arguments: Any, deadline_s: float = _DEADLINE_S) -> Any:
        if self._receiver.done():
            raise LocalnetError("the localnet has stopped")
        number = next(self._numbers)
        channel.write(self._writer, (number, method, arguments))
        reply = self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(deadline_s):
                return await reply
        except TimeoutError:
            raise LocalnetError(f"{method} took more than {deadline_s:.0f} s") from None
        finally:
            del self._pending[number]

    async def _receive(self, reader: asyncio.StreamReader) -> None:
        try:
            while message := await channel.read(reader):
                number, result, error = message
                reply = self._pending.get(number)
                if reply is None or reply.done():
                    continue
                if error:
                    reply.set_exception(error)
                else:
                    reply.set_result(result)
        finally:
            for reply in self._pending.values():
                if not reply.done():
                    reply.set_exception(LocalnetError("the localnet has stopped"))

    async def _spawn(self, control: socket.socket) -> asyncio.subprocess.Process:
        # A session of its own keeps Ctrl-C from ending it before its clients.
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "cranker.localnet.process", str(control.fileno())),
            pass_fds=[control.fileno()],
            stdin=asyncio.subprocess.DEVNULL,
            start_new_session=True,
        )

    async def _end_process(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()


def _address(wallet: Wallet) -> Pubkey:
    return wallet.pubkey() if isinstance(wallet, Keypair) else wallet
