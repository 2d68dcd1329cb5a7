"""Metrics of the endpoints: what is asked of them, and how they answer."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.replies import CallMade
from cranker.chain.rpc.node import Node
from cranker.telemetry.gauges import gauge, gauge_by

CALL_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

# Series start at zero, since Prometheus cannot see the rise that gives birth to one.
METHODS = (
    "getBlock",
    "getClusterNodes",
    "getEpochInfo",
    "getFeeForMessage",
    "getFirstAvailableBlock",
    "getGenesisHash",
    "getLatestBlockhash",
    "getMinimumBalanceForRentExemption",
    "getMultipleAccounts",
    "getProgramAccounts",
    "getRecentPrioritizationFees",
    "getSignatureStatuses",
    "getSignaturesForAddress",
    "getSlot",
    "getSlotLeaders",
    "getTransaction",
    "getVoteAccounts",
    "sendTransaction",
    "simulateTransaction",
)
FAILURES = ("error", "behind", "rate_limited", "bad_reply", "unavailable", "timeout")


class EndpointMetrics(Collector):
    def __init__(
        self, registry: CollectorRegistry, node: Node, subscriptions: Subscriptions
    ) -> None:
        self._node = node
        self._subscriptions = subscriptions
        self._calls = Counter(
            "cranker_rpc_calls_total",
            "Requests made, failed ones included.",
            ["endpoint", "method"],
            registry=registry,
        )
        self._errors = Counter(
            "cranker_rpc_errors_total",
            "Requests that failed.",
            ["endpoint", "kind"],
            registry=registry,
        )
        self._durations = Histogram(
            "cranker_rpc_duration_seconds",
            "Time from a request to its answer or failure.",
            ["endpoint"],
            buckets=CALL_BUCKETS_S,
            registry=registry,
        )
        self.start_series()
        registry.register(self)

    def start_series(self) -> None:
        for endpoint in self._node.endpoints:
            self._durations.labels(endpoint.label)
            for method in METHODS:
                self._calls.labels(endpoint.label, method)
            for kind in FAILURES:
                self._errors.labels(endpoint.label, kind)

    def called(self, call: CallMade) -> None:
        self._calls.labels(call.endpoint_label, call.method).inc()
        if call.result in FAILURES:
            self._errors.labels(call.endpoint_label, call.result).inc()
        if call.result != "abandoned":
            self._durations.labels(call.endpoint_label).observe(call.seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        endpoints = self._node.endpoints
        yield gauge_by(
            "endpoint",
            "cranker_endpoint_healthy",
            "1 while an RPC endpoint is on our cluster and answers.",
            {endpoint.label: endpoint.healthy for endpoint in endpoints},
        )
        yield gauge_by(
            "endpoint",
            "cranker_endpoint_lag_slots",
            "How far an RPC endpoint is behind the others.",
            {endpoint.label: endpoint.lag_slots for endpoint in endpoints},
        )
        yield gauge(
            "cranker_websocket_live",
            "1 while notifications arrive; at 0, polling has taken over.",
            self._subscriptions.live,
        )
