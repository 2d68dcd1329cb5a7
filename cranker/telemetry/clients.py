"""How turns fare with each kind of leader: the validator client that it runs."""

from collections import Counter as Tally
from collections import deque

from prometheus_client import CollectorRegistry, Counter

from cranker.model.actions import WindowClosed
from cranker.model.constants import HOUR_S
from cranker.model.leaders import UNKNOWN_CLIENT
from cranker.model.status import ClientStatus

MOST_CLIENTS = 16  # leaders name their own, and each name makes series


class Clients:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str) -> Counter:
            made = Counter(name, meaning, ["client"], registry=registry)
            made.labels(UNKNOWN_CLIENT)
            return made

        self._windows = counter(
            "cranker_windows_total", "Leaders' windows in which there was work."
        )
        self._forecast = counter("cranker_forecast_turns_total", "Turns expected to land in them.")
        self._landed = counter("cranker_landed_turns_total", "Our turns that did land in them.")
        self._named = {UNKNOWN_CLIENT}
        self._last_hour: deque[tuple[float, str, WindowClosed]] = deque()

    def closed(self, window: WindowClosed, now: float) -> None:
        if window.client and len(self._named) < MOST_CLIENTS:
            self._named.add(window.client)
        client = window.client if window.client in self._named else UNKNOWN_CLIENT
        self._windows.labels(client).inc()
        self._forecast.labels(client).inc(window.forecast_turns)
        self._landed.labels(client).inc(window.landed_turns)
        self._last_hour.append((now, client, window))
        self._forget(now)

    def last_hour(self, now: float) -> list[ClientStatus]:
        """The costliest first."""
        self._forget(now)
        windows, forecast, landed, profit = (Tally[str]() for _ in range(4))
        for _, client, window in self._last_hour:
            windows[client] += 1
            forecast[client] += window.forecast_turns
            landed[client] += window.landed_turns
            profit[client] += window.profit_lamports

        def cost_lamports(client: str) -> int:
            if not (others := forecast.total() - forecast[client]):
                return 0
            as_others = (profit.total() - profit[client]) * forecast[client] // others
            return max(0, as_others - profit[client])

        found = (
            ClientStatus(c, windows[c], forecast[c], landed[c], cost_lamports(c)) for c in windows
        )
        return sorted(found, key=lambda each: -each.cost_lamports)

    def _forget(self, now: float) -> None:
        while self._last_hour and self._last_hour[0][0] < now - HOUR_S:
            self._last_hour.popleft()
