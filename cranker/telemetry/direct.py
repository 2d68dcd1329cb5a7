"""Metrics of the connections to leaders."""

from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from cranker.telemetry.gauges import gauge


class Dialler(Protocol):
    handshakes: Counter[str]

    @property
    def problem(self) -> str: ...

    @property
    def open_connections(self) -> int: ...


class DirectMetrics(Collector):
    def __init__(self, route: Dialler) -> None:
        self._route = route

    def collect(self) -> Iterator[Metric]:
        route = self._route
        yield gauge(
            "cranker_direct_usable",
            "1 while the current and the next leader are both connected.",
            not route.problem,
        )
        yield gauge(
            "cranker_direct_connections", "Open connections to leaders.", route.open_connections
        )
        handshakes = CounterMetricFamily(
            "cranker_direct_handshakes_total", "Attempts to connect to a leader.", labels=["result"]
        )
        for result in ("ok", "failed"):
            handshakes.add_metric([result], route.handshakes[result])
        yield handshakes
