"""The daemon's status report. `cranker status --json` prints these fields."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Profit:
    profit_lamports: int
    profit_after_calls_lamports: int


@dataclass(frozen=True, slots=True)
class RunStatus:
    address: str
    status: str  # TURNING, or a reason
    turns: int
    reward_lamports: int
    slowdown: str | None = None


@dataclass(frozen=True, slots=True)
class WalletStatus:
    address: str
    balance_lamports: int | None  # None until it has been read
    low: bool
    fuses: int
    fuse_lamports: int
    fault: str | None = None  # why it is left out


@dataclass(frozen=True, slots=True)
class LimitStatus:
    setting: str
    limit_lamports: int
    room_lamports: int


@dataclass(frozen=True, slots=True)
class EndpointStatus:
    name: str
    healthy: bool
    latency_ms: int | None
    lag_slots: int
    problem: str


@dataclass(frozen=True, slots=True)
class RouteStatus:
    name: str
    state: str  # "in use", "ready", "not connected" or "off"
    reason: str | None = None  # why the direct route is not connected, or is off


@dataclass(frozen=True, slots=True)
class ClientStatus:
    """The last hour's windows of the leaders that run one validator client."""

    name: str
    windows: int
    forecast_turns: int
    landed_turns: int
    cost_lamports: int  # how much less they earned than as many of the other clients' windows


@dataclass(frozen=True, slots=True)
class RivalStatus:
    """Turns and amounts are shared out among rivals as a sample of their transactions suggests."""

    address: str | None  # None for turns that no sample was near
    turns: int
    share: float  # of all turns on the runs that we wanted
    price_microlamports: int | None  # the median
    route: str | None  # "bundle" if it tips; no other route shows on chain
    rewards_lamports: int  # that it took
    lost_fees_lamports: int  # that we paid for turns which it had taken


@dataclass(frozen=True, slots=True)
class HistoryStatus:
    """How far the books are behind the chain."""

    catching_up: bool = False
    waiting_transactions: int = 0  # of those listed so far
    fetched_transactions: int = 0
    unbooked_before: int | None = None  # Unix seconds, if a wallet worked before its books began


@dataclass(frozen=True, slots=True)
class Status:
    ok: bool
    summary: str
    paused: bool
    dry_run: bool
    halt: str | None
    last_hour: Profit
    last_day: Profit
    in_flight: int
    wallets: list[WalletStatus]
    limits: list[LimitStatus]
    endpoints: list[EndpointStatus]
    websocket_live: bool
    routes: list[RouteStatus]
    rivals: list[RivalStatus]  # the largest first
    rivals_since: int  # Unix seconds: an hour ago, or the daemon's start if that is later
    run_counts: dict[str, int]
    meanings: dict[str, str]  # of each status and slowdown that is named here
    runs: list[RunStatus]  # those being worked on, then the best-paying
    history: HistoryStatus = HistoryStatus()
    warning: str | None = None  # of money that left, until `cranker acknowledge`
    clients: list[ClientStatus] = field(default_factory=list)  # the costliest first


@dataclass(frozen=True, slots=True)
class StatusRequest:
    most_runs: int | None = None
