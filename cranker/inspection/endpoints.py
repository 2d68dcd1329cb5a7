"""The checks of each RPC endpoint, each on its own so that failover hides nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from statistics import median

from solders.hash import Hash
from solders.signature import Signature
from solders.transaction import Transaction

from cranker import curta
from cranker.chain.access import Access
from cranker.chain.errors import ChainError, RpcError
from cranker.chain.keys.secrets import endpoint_labels
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.health import LAGGING_SLOTS
from cranker.chain.rpc.node import Node
from cranker.clock import monotonic
from cranker.inspection import reads
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.model.fees import SMALLEST
from cranker.rpc.refusals import NO_BLOCK
from cranker.sending.messages import quote_message
from cranker.settings import Settings

_CLUSTERS = {
    "5eykt4UsFv8P8NJdTREpY1vzqKqZKvdpKuc147dw2N9d": "mainnet",
    "EtWTRABZaYq6iMfeYKouRu166VU2xqa1wcaWoxPkrZBG": "devnet",
    "4uhcVJyU9pJkvQyS88uRDiswHXSCkY3zQawwpjk2NsNY": "testnet",
}
_LEAST_ROUNDS = 3
_ROUNDS_APART_S = 0.2
_STALLED_S = 6.0
_SLOW_S = 0.3
_WEBSOCKET_S = 8.0

_Calls = dict[str, Callable[[], Awaitable[object]]]  # by RPC method


@dataclass(slots=True)
class _Endpoint:
    label: str
    url: str
    websocket: Access
    node: Node
    genesis_hash: Hash | None = None
    findings: list[Finding] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    lags_slots: list[int] = field(default_factory=list)
    latencies_s: list[float] = field(default_factory=list)
    problem: str = ""  # with reading its slot

    def note(self, grade: Grade, subject: str, detail: str) -> None:
        self.findings.append(Finding(grade, subject, detail))


@dataclass(frozen=True, slots=True)
class Endpoints:
    """The results of checking every endpoint."""

    topics: list[Topic]
    genesis_hash: Hash | None  # of the first that answered
    usable_urls: list[str]  # those on that cluster


async def check_endpoints(settings: Settings) -> Endpoints:
    async with AsyncExitStack() as stack:
        urls = settings.rpc_urls
        endpoints = []
        for label, url, websocket in zip(
            endpoint_labels(urls), urls, settings.ws_access, strict=True
        ):
            node = await stack.enter_async_context(reads.node_for(settings, [url]))
            endpoints.append(_Endpoint(label, url, websocket, node))
        await asyncio.gather(*map(_ask_cluster, endpoints))
        genesis_hash = next((each.genesis_hash for each in endpoints if each.genesis_hash), None)
        usable = [each for each in endpoints if _on_cluster(each, genesis_hash)]
        await _time_together(usable, settings)
        await asyncio.gather(*(_examine(each, settings) for each in usable))
    topics = [Topic(f"Endpoint {each.label}", each.findings) for each in endpoints]
    return Endpoints(topics, genesis_hash, [each.url for each in usable])


async def _ask_cluster(endpoint: _Endpoint) -> None:
    try:
        endpoint.genesis_hash = await endpoint.node.genesis_hash()
    except ChainError as error:
        cure = "check this URL in CRANKER_RPC_URL, its key, what its plan allows, and the network"
        endpoint.note(Grade.FAIL, "cluster", f"{error}; {cure}")


def _on_cluster(endpoint: _Endpoint, genesis_hash: Hash | None) -> bool:
    if endpoint.genesis_hash is None:
        return False
    name = _CLUSTERS.get(str(endpoint.genesis_hash), f"genesis {endpoint.genesis_hash}")
    if endpoint.genesis_hash != genesis_hash:
        cure = "give CRANKER_RPC_URL the endpoints of one cluster only"
        endpoint.note(Grade.FAIL, "cluster", f"{name}, unlike the endpoint before it; {cure}")
        return False
    endpoint.note(Grade.PASS, "cluster", name)
    return True


async def _time_together(endpoints: list[_Endpoint], settings: Settings) -> None:
    """Ask all for their slot at once, until each has shown that it moves."""

    async def ask(endpoint: _Endpoint) -> None:
        asked_at = monotonic()
        try:
            read = await endpoint.node.accounts([settings.program_id], length=0)
        except ChainError as error:
            endpoint.problem = str(error)
        else:
            endpoint.slots.append(read.slot)
            endpoint.latencies_s.append(monotonic() - asked_at)

    give_up_at = monotonic() + _STALLED_S
    while endpoints:
        await asyncio.gather(*map(ask, endpoints))
        endpoints = [each for each in endpoints if not each.problem]
        for each in endpoints:
            each.lags_slots.append(max(other.slots[-1] for other in endpoints) - each.slots[-1])
        if all(len(each.slots) >= _LEAST_ROUNDS for each in endpoints) and (
            all(_moves(each) for each in endpoints) or monotonic() > give_up_at
        ):
            return
        # Under a rate limit, a read that waited for its turn would look slow.
        await asyncio.sleep(max(_ROUNDS_APART_S, 1 / (settings.rpc_rate or float("inf"))))


def _moves(endpoint: _Endpoint) -> bool:
    return max(endpoint.slots) > endpoint.slots[0]


async def _examine(endpoint: _Endpoint, settings: Settings) -> None:
    if endpoint.problem:
        endpoint.note(Grade.FAIL, "lag", f"{endpoint.problem}; use another endpoint")
    else:
        endpoint.findings += [_lag(endpoint), _latency(median(endpoint.latencies_s))]
    endpoint.findings += await _methods(endpoint.node, settings)
    endpoint.findings += await asyncio.gather(
        _scan(endpoint.node, settings), _websocket(endpoint.websocket, settings)
    )


def _lag(endpoint: _Endpoint) -> Finding:
    slot, lag_slots = endpoint.slots[-1], min(endpoint.lags_slots)
    if not _moves(endpoint):
        return Finding(Grade.FAIL, "lag", f"stands still at slot {slot:,}; use another endpoint")
    if lag_slots > LAGGING_SLOTS:
        detail = f"{lag_slots:,} slots behind the best endpoint; replace it if this lasts"
        return Finding(Grade.FAIL, "lag", detail)
    behind = f", {lag_slots} behind the best endpoint" if lag_slots else ""
    return Finding(Grade.PASS, "lag", f"at slot {slot:,} and moving{behind}")


def _latency(latency_s: float) -> Finding:
    detail = f"{latency_s * 1000:.0f} ms a read"
    if latency_s > _SLOW_S:
        return Finding(Grade.WARN, "latency", f"{detail} will lose races; use a nearer endpoint")
    return Finding(Grade.PASS, "latency", detail)


async def _methods(node: Node, settings: Settings) -> list[Finding]:
    """Every other read that the daemon makes. Without a needed one it cannot work safely."""
    program_id, nothing = settings.program_id, Signature.default()
    message = quote_message(program_id, reads.ANY_PAYER, SMALLEST, Hash.default())
    needed: _Calls = {
        "getFeeForMessage": lambda: reads.full_turn_fee_lamports(node, program_id),
        "getMinimumBalanceForRentExemption": lambda: node.rent_exempt_lamports(0),
        "simulateTransaction": lambda: node.simulate(Transaction.new_unsigned(message)),
        "getSignatureStatuses": lambda: node.statuses([nothing]),
        "getEpochInfo": node.position,
    }
    helpful: _Calls = {
        "getSignatureStatuses": lambda: node.statuses([nothing], history=True),
        "getSignaturesForAddress": lambda: node.signatures_for(program_id, limit=1),
        "getTransaction": lambda: node.transaction(nothing),
        "getFirstAvailableBlock": node.first_available_block,
        "getRecentPrioritizationFees": node.recent_price_minimums,
        "getBlock": lambda: _recent_block(node),
    }
    found: dict[str, Finding] = {}  # for each method, only the gravest
    for calls, grade, cure in (
        (needed, Grade.FAIL, "have the provider enable it, or use another endpoint"),
        (helpful, Grade.WARN, "without it, bids and books are less well informed"),
    ):
        for method, call in calls.items():
            if method in found:
                continue
            try:
                await call()
            except ChainError as error:
                found[method] = Finding(grade, "methods", f"{error}; {cure}")
    findings = list(found.values())
    return findings or [Finding(Grade.PASS, "methods", "answers every read that the daemon makes")]


async def _recent_block(node: Node) -> None:
    try:
        await node.block((await node.position()).slot)
    except RpcError as error:
        if error.code not in NO_BLOCK:
            raise


async def _scan(node: Node, settings: Settings) -> Finding:
    asked_at = monotonic()
    try:
        runs = await reads.scan_runs(node, settings.program_id, running_only=True)
    except ChainError as error:
        return Finding(Grade.FAIL, "scan", f"{error}; use a plan that allows getProgramAccounts")
    elapsed_ms = (monotonic() - asked_at) * 1000
    return Finding(Grade.PASS, "scan", f"{len(runs):,} running, found in {elapsed_ms:,.0f} ms")


async def _websocket(access: Access, settings: Settings) -> Finding:
    subscriptions, working = Subscriptions([access]), asyncio.Event()

    def slot_began(_slot: int) -> None:
        if "programSubscribe" in subscriptions.live_methods:
            working.set()

    subscriptions.on_slots(slot_began)
    subscriptions.on_program(settings.program_id, [(0, curta.CONFIG_TAG)], 0, lambda *_: None)
    async with asyncio.TaskGroup() as group:
        listening = group.create_task(subscriptions.run())
        with suppress(TimeoutError):
            async with asyncio.timeout(_WEBSOCKET_S):
                await working.wait()
        listening.cancel()
    if working.is_set():
        return Finding(Grade.PASS, "websocket", "brings slots, and takes a program subscription")
    cure = "set CRANKER_WS_URL to the provider's websocket URL; until then the daemon polls"
    return Finding(Grade.FAIL, "websocket", f"{subscriptions.problem}; {cure}")
