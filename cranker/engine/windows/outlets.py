"""How fast sends may leave: to the node, to the block engine, and to each leader's address."""

from math import inf

from cranker.engine import tuning
from cranker.model.events import RouteChanged
from cranker.model.leaders import Window
from cranker.model.records import Route

_TIMER_SLACK_S = 0.003  # a timer that fires late must not slow the sends after it


class Outlets:
    def __init__(self, bundle_interval_s: float | None) -> None:
        bundles = RouteChanged(Route.BUNDLE, bundle_interval_s or 0, bool(bundle_interval_s), 0)
        self._routes = {Route.PLAIN: RouteChanged(Route.PLAIN, 0.0), Route.BUNDLE: bundles}
        self._free_at: dict[str, float] = {}

    def learn(self, change: RouteChanged) -> None:
        self._routes[change.route] = change

    def usable(self, route: Route) -> bool:
        return self._routes[route].usable

    def calls_per_send(self, route: Route) -> int:
        return 0 if route is Route.DIRECT else self._routes[route].calls_per_send

    def interval_s(self, route: Route, window: Window) -> float:
        known = window if route is Route.DIRECT else self._routes[route]
        return max(known.interval_s, tuning.LEAST_INTERVAL_S)

    def free_at(self, route: Route, window: Window) -> float:
        return self._free_at.get(_name(route, window), -inf)

    def room(self, route: Route, window: Window, now: float) -> int:
        """The sends that may go at once."""
        saved_s = now - self._since(route, window, now)
        burst_s = tuning.BURST_S + (saved_s if route is Route.DIRECT else 0)
        return max(1, int(burst_s / self.interval_s(route, window))) if saved_s >= 0 else 0

    def sent(self, route: Route, window: Window, sends: int, now: float) -> None:
        free_at = self._since(route, window, now) + sends * self.interval_s(route, window)
        self._free_at = {name: at for name, at in self._free_at.items() if at > now - 1}
        self._free_at[_name(route, window)] = free_at

    def pause(self, route: Route, window: Window, until: float) -> None:
        self._free_at[_name(route, window)] = max(until, self.free_at(route, window))

    def _since(self, route: Route, window: Window, now: float) -> float:
        """From when the route's rate is unspent."""
        slack_s = min(_TIMER_SLACK_S, self.interval_s(route, window) / 2)
        credit_s = tuning.DIRECT_CREDIT_S if route is Route.DIRECT else slack_s
        return max(self.free_at(route, window), now - credit_s)


def _name(route: Route, window: Window) -> str:
    return window.address if route is Route.DIRECT else route
