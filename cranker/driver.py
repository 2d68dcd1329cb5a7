"""Runs the engine on the event loop: supplies its clock and timer, and dispatches its actions."""

import asyncio
from collections import deque
from collections.abc import Callable

from cranker.clock import monotonic, unix_time
from cranker.engine.engine import Engine
from cranker.model.actions import Action
from cranker.model.events import Event, Tick

Observer = Callable[[Event | Action], None]


class Driver:
    """Feeds events to the engine at once and in order, so none waits behind the network."""

    def __init__(self) -> None:
        self._epoch = unix_time() - monotonic()
        self._loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[None] = self._loop.create_future()
        self._backlog: deque[Event] = deque()  # only those raised while another is handled
        self._handle: Callable[[Event], None] | None = None
        self._busy = False
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        """Unix seconds that never step, whatever is done to the system's clock."""
        return self._epoch + monotonic()

    def emit(self, event: Event) -> None:
        self._backlog.append(event)
        if self._busy or self._handle is None:
            return
        self._busy = True
        try:
            while self._backlog:
                self._handle(self._backlog.popleft())
        except Exception as error:
            # The caller may be a callback that would swallow it, and the state is now unsound.
            self._handle = None
            self._failure.set_exception(error)
        finally:
            self._busy = False

    async def run(self, engine: Engine, act: Callable[[Action], None], observe: Observer) -> None:
        def handle(event: Event) -> None:
            actions = engine.handle(event, self.now())
            observe(event)
            for action in actions:
                act(action)
                observe(action)
            if self._timer:
                self._timer.cancel()
            # The loop's timers count whole milliseconds, and must not fire early.
            wait_s = max(0.0, engine.wake_at - self.now()) + 0.0005
            self._timer = self._loop.call_later(wait_s, self.emit, Tick())

        self._handle = handle
        self.emit(Tick())
        try:
            await self._failure
        finally:
            self._handle = None
            if self._timer:
                self._timer.cancel()
