import asyncio
import contextlib
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import structlog
from solders.pubkey import Pubkey
from structlog.testing import capture_logs

from cranker.chain.replies import EndpointView
from cranker.model.events import Scanned
from cranker.model.policy import Policy
from cranker.model.snapshot import Snapshot, WalletView
from cranker.telemetry.costs import CostMetrics
from cranker.telemetry.direct import DirectMetrics
from cranker.telemetry.observer import Telemetry
from tests.support.waiting import until

WALLET = Pubkey.new_unique()
HEALTHY = EndpointView(
    label="rpc.example",
    healthy=True,
    latency_s=0.02,
    slot=100,
    lag_slots=0,
    wrong_cluster=False,
    request_rate=None,
    send_rate=None,
    problem="",
)
FUNDED = Snapshot(
    runs={},
    halt=None,
    wallets={WALLET: WalletView(10**9, low=False)},
    in_flight=0,
    at_risk_lamports=0,
    hourly_headroom_lamports=10_000_000,
    total_headroom_lamports=50_000_000,
    sponsor_headroom_lamports=0,
    plan_lead_turns=None,
    slot_s=0.4,
    spacing_s=0.01,
    depth=2,
    price_microlamports=1,
    fee_lamports=5_000,
)


class Rig:
    """A Telemetry whose engine, endpoints and clock the test sets by hand."""

    wallet = WALLET

    def __init__(self, logs, *, dry_run=False):
        self.logs = logs
        self.now = 0.0
        self.snapshot = FUNDED
        self.node = SimpleNamespace(endpoints=[HEALTHY])
        self.telemetry = Telemetry(
            lambda: self.snapshot,
            self.node,
            SimpleNamespace(live=True),
            dry_run=dry_run,
            clock=lambda: self.now,
        )
        self.direct = SimpleNamespace(problem="off", open_connections=0, handshakes=Counter())
        self.telemetry.registry.register(CostMetrics(Policy, lambda: 0, {"http": 0}))
        self.telemetry.registry.register(DirectMetrics(self.direct))

    def saw(self, *facts):
        for fact in facts:
            self.telemetry.saw(fact)

    def start(self):
        self.saw(Scanned(1, {}))

    def engine(self, **changes):
        self.snapshot = replace(self.snapshot, **changes)

    def value(self, name, **labels):
        return self.telemetry.registry.get_sample_value(name, labels)

    def lines(self, event):
        return [line for line in self.logs if line["event"] == event]

    @contextlib.asynccontextmanager
    async def serving(self):
        task = asyncio.create_task(self.telemetry.run("127.0.0.1", 0))
        try:
            await until(lambda: self.lines("serving_metrics"))
            yield f"http://{self.lines('serving_metrics')[0]['address']}"
        finally:
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task


@pytest.fixture
def make_rig(monkeypatch):
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    configured = structlog.get_config()
    structlog.reset_defaults()  # an earlier test may have set a level
    with capture_logs() as logs:
        yield lambda **options: Rig(logs, **options)
    structlog.configure(**configured)


@pytest.fixture
def rig(make_rig):
    return make_rig()
