"""Metrics of the cost of RPC calls, and of the loss limits' settings."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from cranker.model.policy import Policy
from cranker.telemetry.gauges import gauge_by


class CostMetrics(Collector):
    def __init__(
        self,
        policy: Callable[[], Policy],
        calls_lamports: Callable[[], int],
        downloaded_bytes: Mapping[str, int],
    ) -> None:
        self._policy, self._calls_lamports = policy, calls_lamports
        self._downloaded_bytes = downloaded_bytes

    def collect(self) -> Iterator[Metric]:
        policy = self._policy()
        yield CounterMetricFamily(
            "cranker_call_cost_lamports_total",
            "What RPC calls cost, at the price that is set for one.",
            self._calls_lamports(),
        )
        downloaded = CounterMetricFamily(
            "cranker_downloaded_bytes_total", "Received from RPC endpoints.", labels=["transport"]
        )
        for transport, count in self._downloaded_bytes.items():
            downloaded.add_metric([transport], count)
        yield downloaded
        yield gauge_by(
            "limit",
            "cranker_loss_limit_lamports",
            "Each loss limit, as it is set.",
            {
                "hourly": policy.max_loss_per_hour_lamports,
                "total": policy.max_loss_lamports,
                "sponsor": policy.sponsor_budget_per_hour_lamports,
            },
        )
