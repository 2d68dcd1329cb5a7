"""A localnet in this process, on which daemons run in virtual time."""

import asyncio
import io
import json
import logging
import os
import random
import socket
import sys
import threading
from contextlib import ExitStack
from copy import deepcopy
from unittest.mock import patch

import structlog
from solders.keypair import Keypair

from cranker.clock import CLOCK, monotonic
from cranker.localnet.cluster import Cluster
from cranker.localnet.control import Control
from cranker.localnet.handle import SOL, Localnet
from cranker.telemetry.logs import configure_logs
from tests.simulation import inline, wires
from tests.simulation.daemon import MachineClock
from tests.simulation.loop import PROCESS, Process
from tests.simulation.referee import Referee

_CORES = {0, 1, 2}


class World(Localnet):
    """Has every method of `Localnet`. Enter it on a `WiredLoop`.

    `cluster` and `stage` act on the block that is being built, and do not wait.
    """

    async def __aenter__(self):
        self._stack = stack = ExitStack()
        self._loop = asyncio.get_running_loop()
        CLOCK.set(MachineClock())
        self._replace_the_machine(stack)
        self.cluster = Cluster(self.profile, self._seed)
        self.referee = Referee(self.cluster)
        PROCESS.set(Process(inline.Disk(self.referee.journaled)))
        self._gather_logs(stack)
        self._control = Control(self.cluster)
        self.stage = self._control._stage
        self._keys = self.cluster.random("wallets")
        self.spawn(self.cluster.run())
        if self.profile.takes_quic:
            await self._call("open_leaders_ports")
        self.rpc_url, self.ws_url = await self.add_endpoint()
        self.bundle_url = await self._call("start_bundle_engine")
        return self

    async def __aexit__(self, *_):
        self._loop.set_exception_handler(lambda *_: None)  # of what is left half done
        self._stack.close()

    def spawn(self, work):
        """Run it until the world ends. If it fails, so does the simulation."""

        def ended(task):
            if not task.cancelled():
                task.result()

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        self._stack.callback(task.cancel)
        return task

    async def new_wallet(self, lamports=10 * SOL):
        wallet = Keypair.from_seed(self._keys.randbytes(32))
        if lamports:
            await self.fund(wallet, lamports)
        return wallet

    async def stats(self, since_slot=0):
        return deepcopy(await super().stats(since_slot))  # some of its counters go on counting

    def log_at(self, level):
        configure_logs(level, io.StringIO())

    async def _call(self, method, *arguments, deadline_s=None):
        return await getattr(self._control, method)(*arguments)

    def _replace_the_machine(self, stack):
        entropy = random.Random(f"{self._seed} entropy")
        stack.callback(random.setstate, random.getstate())
        random.seed(self._seed)
        for replacement in (
            patch.object(socket, "socket", wires.Socket),
            patch.object(os, "urandom", entropy.randbytes),
            patch.object(random, "_urandom", entropy.randbytes),
            patch.object(os, "sched_getaffinity", lambda _: _CORES, create=True),
            patch("uvloop.run", self._loop.block_on),
            patch("asyncio.run", self._loop.block_on),
            patch("cranker.telemetry.logs._writer", lambda _: self._log),
            patch("aiohttp.connector.monotonic", monotonic),
            patch("cranker.ledger.ledger.Writer", inline.InlineWriter),
            patch("cranker.rehearsal.workers.process.spawn_worker", inline.spawn_worker),
        ):
            stack.enter_context(replacement)

    def _gather_logs(self, stack):
        root = logging.getLogger()
        for owner, name in (
            (sys, "excepthook"),
            (sys, "unraisablehook"),
            (threading, "excepthook"),
            (root, "handlers"),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
        stack.callback(root.setLevel, root.level)
        stack.callback(logging.captureWarnings, False)
        stack.callback(structlog.configure, **structlog.get_config())
        self.log_at("info")

    def _log(self, text):
        """Hand a line to the daemon that wrote it."""
        process = PROCESS.get(None)
        if not hasattr(process, "daemon"):
            sys.__stderr__.write(text)  # past the error output of a command that is running
        elif process.alive:
            line = json.loads(text)
            self.referee.note(line["event"])
            process.daemon.logged(line | {"timestamp": round(monotonic(), 3)})
