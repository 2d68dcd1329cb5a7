"""Commands that use the network, as processes of the simulation."""

import asyncio
from concurrent.futures import Future
from contextlib import ExitStack, chdir
from contextvars import copy_context
from importlib import import_module
from queue import SimpleQueue
from threading import Thread
from types import SimpleNamespace
from unittest.mock import patch

import typer
from typer.testing import CliRunner

from cranker.control import client
from cranker.model.records import Outcome
from cranker.treasury.transfers import TreasuryError
from tests.simulation.inline import Disk
from tests.simulation.loop import PROCESS, Process


class Killed(BaseException):
    pass


class Command(Process):
    """Await it for the exit code and all that it printed. Only one may run at a time.

    Its own code runs in a thread, which takes turns with the loop: each hands over and waits.
    """

    def __init__(self, operator, *arguments):
        super().__init__(Disk(operator.world.referee.journaled))
        self._operator, self._arguments = operator, [str(each) for each in arguments]
        self._handed, self._work = SimpleQueue(), None
        context = copy_context()
        context.run(PROCESS.set, self)
        self.task = asyncio.create_task(self._run(), context=context)

    def __await__(self):
        return self.task.__await__()

    def interrupt(self):
        if self._work:
            self._work.cancel()

    def kill(self):
        self.alive = False
        self.disconnect()
        for task in self.threads:
            task.cancel()
        self.interrupt()

    async def _run(self):
        with ExitStack() as stack:
            stack.enter_context(chdir(self._operator.folder))
            for name, replacement in {
                "uvloop.run": self._on_the_loop,
                "cranker.cli.session.asyncio": SimpleNamespace(run=self._on_the_loop),
                "cranker.telemetry.logs.configure_logs": lambda *_: None,
                "cranker.treasury.requests._through_daemon": self._through_daemon,
            }.items():
                stack.enter_context(patch(name, replacement))
            Thread(target=copy_context().run, args=[self._invoke], daemon=True).start()
            while isinstance(handed := self._handed.get(), tuple):
                self._work, answer = asyncio.create_task(handed[0]), handed[1]
                await asyncio.wait([self._work])
                answer.set_result(self._work)
            return handed.result()

    def _invoke(self):
        name, ending = self._arguments[0], Future()
        try:
            app = typer.Typer()
            app.add_typer(getattr(import_module(f"cranker.cli.{name}"), name), name=name)
            variables = self._operator.environment()
            result = CliRunner().invoke(app, self._arguments, env=variables, catch_exceptions=False)
            ending.set_result((result.exit_code, result.output))
        except Killed:
            ending.set_result((None, ""))
        except BaseException as error:
            ending.set_exception(error)
        self._handed.put(ending)

    def _on_the_loop(self, work):
        self._handed.put((work, answer := Future()))
        task = answer.result()
        if not self.alive:
            task.cancelled() or task.exception()
            raise Killed
        if task.cancelled():
            raise KeyboardInterrupt
        return task.result()

    async def _through_daemon(self, settings, slip):
        try:
            return await self._operator.ask("withdraw", Outcome, slip)
        except (ConnectionRefusedError, FileNotFoundError):
            raise client._absence(settings.state_dir) from None
        except ConnectionResetError:
            raise TreasuryError("the daemon stopped before it answered") from None
