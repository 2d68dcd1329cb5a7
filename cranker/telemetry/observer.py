"""Telemetry's entry point: passes each event and action to the metrics, logs and health."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from importlib.metadata import version

import structlog
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cranker.chain.keys.secrets import scrub
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.replies import CallMade
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.clock import monotonic, unix_time
from cranker.model.actions import Action, WindowClosed
from cranker.model.events import Event, RehearsalChanged, Scanned, Stopping
from cranker.model.snapshot import Snapshot
from cranker.telemetry.clients import Clients
from cranker.telemetry.endpoints import EndpointMetrics
from cranker.telemetry.gauges import EngineGauges, gauge, gauge_by
from cranker.telemetry.health import Health
from cranker.telemetry.narrator import Narrator
from cranker.telemetry.server import serving
from cranker.telemetry.systemd import Notifier
from cranker.telemetry.tallies import Tallies
from cranker.telemetry.text import inert

log = structlog.get_logger()

LAG_SAMPLE_S = 0.05
STATUS_INTERVAL_S = 1.0
SUMMARY_INTERVAL_S = 60.0


class Telemetry(Collector):
    def __init__(
        self,
        snapshot: Callable[[], Snapshot],
        node: Node,
        subscriptions: Subscriptions,
        *,
        dry_run: bool = False,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._snapshot = snapshot
        self._node = node
        self._clock = clock
        self._version = version("cranker")
        self._rehearsing = True
        self._scan_failing = False
        self._vital: Sequence[Streak] = ()
        self._health = Health(dry_run)
        self._narrator = Narrator()
        self._systemd = Notifier()
        self._started = asyncio.Event()
        self._server = AsyncExitStack()
        self._address: tuple[str, int] | None = None

        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry(auto_describe=True)  # so that `name[]` finds each
        self._tallies = Tallies(self.registry, started_at=unix_time())
        self.clients = Clients(self.registry)
        self._endpoints = EndpointMetrics(self.registry, node, subscriptions)
        self.registry.register(EngineGauges(snapshot))
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def saw(self, fact: Event | Action) -> None:
        self._health.last_event_at = self._clock()
        self._started.set()
        self._tallies.saw(fact, unix_time())
        self._narrator.saw(fact)
        match fact:
            case Scanned():
                self._health.scan_trouble = None
                if self._scan_failing:
                    self._scan_failing = False
                    self._narrator.scan_recovered()
            case RehearsalChanged(working=working):
                self._rehearsing = working
            case WindowClosed():
                self.clients.closed(fact, unix_time())
            case Stopping():
                self._stop()

    def called(self, call: CallMade) -> None:
        self._endpoints.called(call)

    def endpoints_changed(self) -> None:
        self._endpoints.start_series()

    def scan_failed(self, reason: str) -> None:
        self._scan_failing = True
        self._health.scan_trouble = f"no endpoint can scan for runs: {reason}"
        self._narrator.scan_failed(reason)

    def depend_on(self, *streaks: Streak) -> None:
        """No run can be turned while one of these jobs keeps failing."""
        self._vital = streaks

    def summarise(self) -> None:
        self._narrator.summarise(self._snapshot(), self.why_unready())

    def why_unhealthy(self) -> list[str]:
        return self._health.why_unhealthy(self._clock())

    def why_unready(self) -> list[str]:
        causes = self._health.why_unready(self._clock(), self._snapshot(), self._node.endpoints)
        causes += [trouble for streak in self._vital if (trouble := streak.trouble)]
        return [inert(scrub(cause)) for cause in causes]  # a node's own words may be among them

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield gauge("cranker_healthy", "1 while /healthz says yes.", not self.why_unhealthy())
        yield gauge("cranker_ready", "1 while /readyz says yes.", not self.why_unready())
        yield gauge(
            "cranker_rehearsal_working",
            "0 while rehearsal fails on every model, and turns are probed instead.",
            self._rehearsing,
        )
        yield gauge_by(
            "version", "cranker_build_info", "The release, as a label.", {self._version: 1}
        )

    async def run(self, host: str, port: int) -> None:
        """Serves until cancelled. Raises MetricsError if the address cannot be bound."""
        async with self._server:
            await self._listen(host, port)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._measure_lag())
                    tasks.create_task(self._report())
            finally:
                self._stop()

    async def leave_port(self, port: int) -> None:
        """Move to a free port, if this one is being served."""
        if port and self._address and self._address[1] == port:
            await self._server.aclose()
            await self._listen(self._address[0], 0)

    async def _listen(self, host: str, port: int) -> None:
        server = serving(host, port, self.registry, self.why_unhealthy, self.why_unready)
        log.info("serving_metrics", address=await self._server.enter_async_context(server))
        self._address = host, port

    def _stop(self) -> None:
        if not self._health.stopping:
            self._health.stopping = True
            self._systemd.send("STOPPING=1")

    async def _measure_lag(self) -> None:
        await self._started.wait()  # start-up's imports and set-up delay no turn
        while True:
            due = monotonic() + LAG_SAMPLE_S
            await asyncio.sleep(LAG_SAMPLE_S)
            self._tallies.loop_lag.observe(max(0.0, monotonic() - due))

    async def _report(self) -> None:
        await self._started.wait()
        # Started, which is not /readyz: an unfunded wallet is no reason for systemd to give up.
        if not self._health.stopping:
            self._systemd.send("READY=1")
        watchdog_s = self._systemd.watchdog_s
        interval_s = min(STATUS_INTERVAL_S, watchdog_s / 3) if watchdog_s else STATUS_INTERVAL_S
        summarised_at, last_status = self._clock(), ""
        while True:
            if watchdog_s and not self.why_unhealthy():
                self._systemd.send("WATCHDOG=1")
            causes = self.why_unready()
            status = f"Not ready: {'; '.join(causes)}" if causes else "Ready"
            if status != last_status:
                last_status = status
                self._systemd.send(f"STATUS={status}")
            if self._clock() - summarised_at >= SUMMARY_INTERVAL_S:
                summarised_at = self._clock()
                self.summarise()
            await asyncio.sleep(interval_s)
