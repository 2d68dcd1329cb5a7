"""The daemon's own `serve` as a process of the simulation, with the real `Daemon`'s methods."""

import asyncio
import io
import json
import os
import signal
import sys
import traceback
from contextlib import chdir, redirect_stderr, redirect_stdout
from contextvars import copy_context
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pytest

from cranker import cli
from cranker.clock import CLOCK
from cranker.control import protocol
from cranker.service import serve
from cranker.settings import settings_from
from tests.simulation.inline import Disk
from tests.simulation.loop import PROCESS, Process
from tests.support.daemon import Daemon


class MachineClock:
    def __init__(self):
        self.monotonic = asyncio.get_running_loop().time
        self.booted_at = 1_800_000_000.0  # change it to set the wall clock

    def time(self):
        return self.booted_at + self.monotonic()


class Life(Process):
    """A process on a daemon's machine, with as much of a subprocess's methods as the tests use."""

    def __init__(self, disk, clock, work):
        super().__init__(disk)
        self.returncode = None
        context = copy_context()
        context.run(PROCESS.set, self)
        context.run(CLOCK.set, clock)
        self._task = asyncio.create_task(work, context=context)
        self._task.add_done_callback(self._ended)

    def kill(self):
        """Its tasks unwind, but by then they reach no connection, no ledger and no log."""
        if self.alive:
            self.alive = False
            self.disconnect()
            for task in (*self.threads, self._task):
                task.cancel()
            self.wake()

    def send_signal(self, number):
        {signal.SIGSTOP: self.suspend, signal.SIGCONT: self.wake}[number]()

    async def wait(self):
        await asyncio.wait([self._task, *self.threads])
        return self.returncode

    def _ended(self, task):
        error = None if task.cancelled() else task.exception()
        self.returncode = self._exit_code(error) if self.alive else -signal.SIGKILL
        self.kill()


class Serving(Life):
    """One start of the daemon."""

    def __init__(self, daemon, settings):
        self._stop = asyncio.Event()
        work = serve(settings, daemon.wallets, self._stop, [daemon.saw])
        super().__init__(daemon.disk, daemon.clock, work)
        self.daemon, self.online = daemon, daemon.online

    def terminate(self):
        self._stop.set()

    def _exit_code(self, error):
        if error:
            self.daemon.error = error
            self.daemon.output += "".join(traceback.format_exception(error))
        return int(bool(error))


def _inline_thread(target, **_):
    return SimpleNamespace(start=target)


class Command(Life):
    """Any but `run`. Of two at once, the later must end first."""

    def __init__(self, operator, arguments):
        self.out, self.err = io.StringIO(), io.StringIO()
        disk = Disk(operator.world.referee.journaled)
        super().__init__(disk, operator.clock, self._main(operator, arguments))

    async def _main(self, operator, arguments):
        with (
            chdir(operator.folder),
            patch.dict(os.environ, operator.environment(), clear=True),
            patch.multiple(sys, argv=["cranker", *map(str, arguments)], stdin=io.StringIO()),
            patch("cranker.telemetry.logs.configure_logs"),  # they are the daemons' too
            patch("cranker.treasury.requests.Thread", _inline_thread),
            redirect_stdout(self.out),
            redirect_stderr(self.err),
            pytest.raises(SystemExit) as ended,
        ):
            cli.main()
        return ended.value.code or 0

    def _exit_code(self, _):
        return self._task.result()


class SimulatedDaemon(Daemon):
    def __init__(self, world, wallets, folder, **variables):
        super().__init__(world, wallets, folder, **variables)
        self.world, self.clock = world, MachineClock()
        self.disk = Disk(world.referee.journaled)
        self.online = True
        self.error = None  # that ended it last
        self.observers = []  # of every event and action of its engine
        self.limits = None  # the referee's, from the first start on

    def environment(self):
        ours = {f"CRANKER_{name.upper()}": str(value) for name, value in self.variables.items()}
        return ours | self.extra_environment

    async def start(self, *command):
        if command:
            self.process = Command(self, command)
            return
        settings = settings_from(self.environment())
        self.logs, self.error = [], None
        self.world.log_at(settings.log_level)
        self.world.referee.follow(self, settings)
        self.process = Serving(self, settings)

    async def exited(self):
        async with asyncio.timeout(60):
            return await self.process.wait()

    def set_online(self, online):
        """Cut its machine off from the cluster, or put it back."""
        self.online = self.process.online = online
        if not online:
            self.process.disconnect()

    def saw(self, fact):
        for observer in self.observers if PROCESS.get().alive else ():
            observer(fact)

    def logged(self, line):
        self.logs.append(line)
        self.output += json.dumps(line) + "\n"

    async def ask(self, command, result=object, arguments=None):
        """A request over the control socket, such as "status", "pause" or "withdraw"."""
        path = self.variables["state_dir"] / protocol.SOCKET_NAME
        reader, writer = await asyncio.open_unix_connection(path, limit=2**24)
        writer.write(protocol.line(protocol.Request(command, protocol.raw(arguments))))
        answer = await reader.readline()
        writer.close()
        if not answer:
            raise ConnectionResetError
        reply = msgspec.json.decode(answer, type=protocol.Reply)
        if reply.refusal is not None:
            raise protocol.Refused(reply.refusal)
        return msgspec.json.decode(reply.result, type=result)

    async def command(self, *arguments):
        process = Command(self, arguments)
        return await process.wait(), process.out.getvalue(), process.err.getvalue()
