"""Keeps the direct route and the engine in step on the slot and the coming leaders."""

from collections.abc import Callable

from cranker.model.events import Event, LeadersSeen, SlotBegan
from cranker.model.leaders import Window
from cranker.sending.routes.direct import DirectRoute
from cranker.settings import Settings


class LeaderFeed:
    def __init__(
        self, direct: DirectRoute, settings: Callable[[], Settings], emit: Callable[[Event], None]
    ) -> None:
        self._direct, self._settings, self._emit = direct, settings, emit
        self._watching = False
        self._windows: tuple[Window, ...] = ()
        direct.on_change(self._show)

    def slot_began(self, slot: int) -> None:
        self._direct.slot_began(slot)
        self._emit(SlotBegan(slot))
        self._show()

    def slot_read(self, slot: int) -> None:
        self._direct.slot_began(slot + 1)
        self._show()

    def watch(self, watching: bool) -> None:
        """Leaders are wanted only while some run is watched."""
        self._watching = watching
        self.reconfigure()

    def reconfigure(self) -> None:
        settings = self._settings()
        self._direct.want(self._watching, dial=settings.direct and not settings.dry_run)

    def _show(self) -> None:
        if (windows := self._direct.windows()) != self._windows:
            self._windows = windows
            self._emit(LeadersSeen(windows))
