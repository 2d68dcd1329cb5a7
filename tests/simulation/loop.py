"""An event loop on a virtual clock, whose callbacks belong to processes that can be stopped."""

import asyncio
import heapq
from contextvars import ContextVar
from itertools import count

_STEP_S = 1e-6  # for each round of callbacks, so that no wait for an exact instant spins


class Process:
    """Owns every task, timer and connection that is made while it is in `PROCESS`."""

    def __init__(self, disk=None):
        self.disk = disk
        self.threads = []  # tasks that stand for threads and child processes
        self.alive = True
        self.online = True
        self.held = None  # while it is suspended, the callbacks that have fallen due
        self.transports = {}

    @property
    def reachable(self):
        return self.alive and self.online

    def disconnect(self):
        for transport in list(self.transports):
            transport.cut()

    def suspend(self):
        self.held = self.held or []

    def wake(self):
        asyncio.get_running_loop()._ready.extend(self.held or ())
        self.held = None


PROCESS = ContextVar("process")


class _Task(asyncio.Task):
    """Hashed by its age, since asyncio cancels sets of tasks in the order of their hashes."""

    def __init__(self, coroutine, *, loop, **options):
        self._number = next(loop.task_numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class VirtualLoop(asyncio.BaseEventLoop):
    """Jumps to the next timer whenever nothing is ready. An error that nobody awaits stops it."""

    def __init__(self):
        super().__init__()
        self.task_numbers = count()
        self._now = 1_000.0
        self._timers, self._timer_numbers = [], count()
        self._failure = None
        self.set_task_factory(lambda loop, work, **options: _Task(work, loop=loop, **options))
        self.set_exception_handler(
            lambda _, about: self.fail(about.get("exception") or RuntimeError(about["message"]))
        )

    def fail(self, error):
        self._failure = self._failure or error

    def time(self):
        return self._now

    def call_at(self, when, callback, *args, context=None):
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._timer_numbers), timer))
        return timer

    def run_in_executor(self, executor, work, *args):
        async def inline():
            return work(*args)

        return self.create_task(inline())

    def block_on(self, work):
        """For a command, which blocks: all else goes on from within this call."""
        task, blocked = self.create_task(work), asyncio.current_task()
        PROCESS.get().threads.append(task)
        asyncio.tasks._leave_task(self, blocked)
        try:
            while not task.done():
                self._run_once()
        finally:
            asyncio.tasks._enter_task(self, blocked)
        return task.result()

    def add_signal_handler(self, *_):
        """No signal comes."""

    remove_signal_handler = add_signal_handler

    def _write_to_self(self):
        """No other thread runs, so there is nobody to wake."""

    def _run_once(self):
        timers, ready = self._timers, self._ready
        self._now += _STEP_S
        while timers and (not ready or timers[0][0] <= self._now):
            when, _, timer = heapq.heappop(timers)
            if not timer._cancelled:
                self._now = max(self._now, when)
                ready.append(timer)
        if not ready and not self._stopping:
            raise RuntimeError("every task waits, and no timer is set")
        for _ in range(len(ready)):
            if not ready:  # a call that blocked has run the rest
                break
            handle = ready.popleft()
            process = handle._context.get(PROCESS)
            if process and process.held is not None:
                process.held.append(handle)
            elif not handle._cancelled:
                handle._run()
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
