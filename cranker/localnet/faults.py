"""The switches that make an endpoint, or the whole cluster, misbehave. A share is 0 to 1."""

from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

MAX_LAG_SLOTS = 64
SPOILT_BLOCKS = ("null", "no_costs", "unavailable")


@dataclass(frozen=True, slots=True)
class EndpointFaults:
    drop_sends: float = 0.0  # accepted, never forwarded
    lose_send_replies: float = 0.0  # forwarded, then the connection is cut
    send_delay_s: float | None = None  # each send is held for a third of this, up to all of it
    request_rate: float | None = None  # 429 above this many a second
    send_rate: float | None = None
    retry_after_s: int | None = None  # the header on a 429
    throttled_methods: Collection[str] = ()  # always 429
    quota_spent: bool = False
    data_cap_status: int | None = None  # the HTTP status under which all calls get code 413
    key_cap: int | None = None  # the most addresses or signatures in one call
    key_header: str | None = None  # "Name: key", without which the answer is 401
    server_errors: float = 0.0
    html: float = 0.0
    truncated: float = 0.0
    hangs: float = 0.0
    unknown_codes: float = 0.0
    unknown_error_names: float = 0.0
    errors_without_data: float = 0.0
    disabled_methods: Collection[str] = ()
    unlisted_leaders: float = 0.0  # getClusterNodes gives no address for them
    no_history: bool = False
    hidden_statuses: float = 0.0  # of landed signatures: getSignatureStatuses never finds them
    statuses_need_history: bool = False  # null unless `searchTransactionHistory` is set
    never_confirmed: bool = False  # every status stays `processed`
    stale_fee_quotes: bool = False  # getFeeForMessage leaves out the cluster's `resource_fee`
    refuse_confirmed: bool = False
    down: bool = False
    other_genesis: bool = False
    lag_slots: int = 0
    lag_share: float = 1.0
    behind_code: int = -32016  # of a refusal for `minContextSlot`
    slot_as_height: bool = False  # in getEpochInfo and getBlockHeight
    height_off_by: int = 0  # in the same two
    spoilt_blocks: str | None = None  # one of SPOILT_BLOCKS
    stuck: bool = False  # HTTP is answered from one block for good
    blockhash_lag_slots: int = 0  # the reply names the present slot all the same
    wrong_slot_by: int = 0  # in the next reply or notification of each kind
    ws_quiet: bool = False
    ws_refuse: bool = False
    ws_drop_after_s: float | None = None  # each connection is cut at this age

    def __post_init__(self) -> None:
        _check_shares(self)
        for name in ("lag_slots", "blockhash_lag_slots"):
            if not 0 <= (slots := getattr(self, name)) <= MAX_LAG_SLOTS:
                raise ValueError(f"{name} is 0 to {MAX_LAG_SLOTS}, not {slots}")
        if self.spoilt_blocks not in (None, *SPOILT_BLOCKS):
            raise ValueError(f"spoilt_blocks is one of {', '.join(SPOILT_BLOCKS)}")
        for name in ("disabled_methods", "throttled_methods"):
            if isinstance(getattr(self, name), str):
                raise ValueError(f"{name} is a list of names")


@dataclass(frozen=True, slots=True)
class ClusterFaults:
    dead_forks: float = 0.0  # of blocks
    retry_forked: bool = True
    price_floor: int = 0  # micro-lamports
    resource_fee: int = 0  # thousandths of a lamport for each requested cost unit
    withhold_rewards: bool = False
    no_ops: float = 0.0  # of transactions whose payer cannot pay: a block holds them, with no fee
    extra_units: int = 0  # that each turn takes in a block, beyond what it takes in a simulation
    extra_units_runs: Collection[str] = ()  # if any are named, only these runs' turns do
    bundles_down: bool = False
    bundle_rate: float | None = 1
    bundle_key: str | None = None
    udp_blocked: bool = False

    def __post_init__(self) -> None:
        _check_shares(self)


def switch(
    endpoint: EndpointFaults, cluster: ClusterFaults, switches: dict[str, Any]
) -> tuple[EndpointFaults, ClusterFaults]:
    """Set each switch on whichever of the two has it."""
    local = {field.name for field in fields(endpoint)}
    shared = {field.name for field in fields(cluster)}
    if unknown := sorted(switches.keys() - local - shared):
        known = ", ".join(sorted(local | shared))
        raise ValueError(f"no switch is named {', '.join(unknown)}; choose from {known}")
    return (
        replace(endpoint, **{name: switches[name] for name in switches.keys() & local}),
        replace(cluster, **{name: switches[name] for name in switches.keys() & shared}),
    )


def _check_shares(faults: EndpointFaults | ClusterFaults) -> None:
    for field in fields(faults):
        value = getattr(faults, field.name)
        if field.type is float and not 0 <= value <= 1:
            raise ValueError(f"{field.name} is a share from 0 to 1, not {value}")


class RateLimit:
    """A token bucket that holds one second's worth."""

    def __init__(self) -> None:
        self._used = 0.0
        self._checked_s = 0.0

    def allows(self, count: int, rate: float | None, now_s: float) -> bool:
        if rate is None or count == 0:
            return True
        self._used = max(0.0, self._used - (now_s - self._checked_s) * rate)
        self._checked_s = now_s
        if rate <= 0 or self._used + count > max(rate, 1):
            return False
        self._used += count
        return True
