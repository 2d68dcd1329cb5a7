"""The cluster's side of the handle. `Localnet` documents each method."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from solders.account import Account
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.curta import RunState
from cranker.localnet.accounts import Stored
from cranker.localnet.books import Books
from cranker.localnet.cluster import Cluster, ForkOrder
from cranker.localnet.faults import ClusterFaults, EndpointFaults, switch
from cranker.localnet.openers import Baiter, SteadyOpener
from cranker.localnet.rivals import KINDS, FrontRunner, Racer
from cranker.localnet.rpc.bundles import BundleEngine
from cranker.localnet.rpc.endpoint import Endpoint
from cranker.localnet.stage import LocalnetError, RunOrder, Stage, head_bytes, run_head
from cranker.localnet.standin.models import StandinModel
from cranker.localnet.standin.oracle import upcoming_turns
from cranker.localnet.standin.runs import run_bytes
from cranker.localnet.tactics import tactics_of

if TYPE_CHECKING:
    from cranker.localnet.tpu import Port

_RIVAL_LAMPORTS = 10**13


@dataclass(frozen=True, slots=True)
class Stats:
    slot: int  # processed
    block_height: int
    calls: Counter[str]  # by method, over HTTP and websocket, those turned away among them
    endpoint_calls: list[Counter[str]]
    bundle_calls: Counter[str]
    subscriptions: Counter[str]  # open now, by kind
    connections: int  # websockets open now
    quic_connections: Counter[Pubkey]  # open now at all leaders, by the sender's key
    counts: Counter[str]  # bytes sent, faults that struck, bundles' fates, late slots
    turns: dict[int, Counter[Pubkey]]  # won, by slot and signer


class Control:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._stage = Stage(cluster)
        self._baiter = Baiter(cluster, self._stage)
        self._engine = BundleEngine(cluster)
        self._endpoints: list[Endpoint] = []
        self._ports: list[Port] = []
        self._rivals: dict[Pubkey, Racer | FrontRunner] = {}

    async def start_bundle_engine(self) -> str:
        await self._engine.start()
        return self._engine.url

    async def open_leaders_ports(self) -> None:
        from cranker.localnet.tpu import Port  # slow to import, and most clusters do without

        leaders = self._cluster.network.schedule.leaders
        for leader in (each for each in leaders if each.address == each.number):
            port = Port(self._cluster, leader)
            await port.open()
            self._ports.append(port)
            self._cluster.tpu_addresses[leader.address] = port.address

    async def add_endpoint(self, port: int) -> tuple[str, str]:
        try:
            endpoint = Endpoint(self._cluster, len(self._endpoints), port, self._stage.airdrop)
        except (OSError, OverflowError) as error:
            raise LocalnetError(f"cannot listen on ports {port} and {port + 1}: {error}") from None
        self._endpoints.append(endpoint)
        await endpoint.start()
        return endpoint.rpc_url, endpoint.ws_url

    async def set_faults(self, index: int, switches: dict[str, Any]) -> None:
        if not 0 <= index < len(self._endpoints):
            raise ValueError(f"there is no endpoint {index}")
        endpoint, cluster = self._endpoints[index], self._cluster
        endpoint.faults, cluster.faults = switch(endpoint.faults, cluster.faults, switches)

    async def clear_faults(self) -> None:
        self._cluster.faults = ClusterFaults()
        for endpoint in self._endpoints:
            endpoint.faults = EndpointFaults()

    async def dead_fork(self, with_turns: bool, retry: bool) -> int:
        order = ForkOrder(with_turns, retry, asyncio.get_running_loop().create_future())
        self._cluster.fork_orders.append(order)
        slot = await order.dead_slot
        await self._cluster.next_block()
        return slot

    async def transfer(self, source: Keypair | None, to: Pubkey | None, lamports: int) -> Signature:
        faucet = self._stage.faucet
        parsed = self._stage.pay(source or faucet, to or faucet.pubkey(), lamports)
        await self._cluster.confirmation()
        return parsed.signature

    async def execute(
        self, instructions: Sequence[Instruction], signers: Sequence[Keypair]
    ) -> Signature:
        parsed = self._stage.execute(instructions, signers)
        await self._cluster.confirmation()
        return parsed.signature

    async def set_account(self, address: Pubkey, account: Account) -> None:
        self._cluster.bank.block.writes[address] = Stored.of(account) if account.lamports else None
        await self._cluster.confirmation()

    async def publish_model(self, model: str | StandinModel) -> Pubkey:
        return self._stage.publish(model).address

    async def open_run(self, order: RunOrder, address: Pubkey | None, bait: int | None) -> Pubkey:
        run = self._stage.open_run(order, address)
        if bait is not None:
            self._baiter.bait(run, bait)
        await self._cluster.confirmation()
        return run

    async def keep_runs_open(self, count: int, orders: Sequence[RunOrder]) -> list[Pubkey]:
        if not orders:
            raise ValueError("keeping runs open takes at least one order")
        for order in orders:
            # A bad order is refused now, not when its turn comes.
            run_bytes(self._stage.publish(order.model), order.prompt, order.max_tokens)
        first = list(SteadyOpener(self._cluster, self._stage, count, orders).running)
        await self._cluster.confirmation()
        return first

    async def place_runs(
        self, count: int, order: RunOrder, state: RunState, settled: bool
    ) -> list[Pubkey]:
        return self._stage.place_runs(count, order, state, settled)

    async def turn_run(self, run: Pubkey, count: int) -> None:
        block, stage = self._cluster.bank.block, self._stage
        head = run_head(block, run)
        if head is None:
            raise LocalnetError(f"there is no run at {run}")
        for instruction in upcoming_turns(
            stage.models[head.model],
            run,
            head_bytes(block, run) or b"",
            count,
            cranker=stage.faucet.pubkey(),
            version=stage.program_version,
        ):
            stage.execute([instruction], [stage.faucet])
        await self._cluster.confirmation()

    async def fund_run(self, run: Pubkey, lamports: int) -> None:
        self._stage.fund_run(run, lamports)
        await self._cluster.confirmation()

    async def cancel_run(self, run: Pubkey) -> None:
        self._stage.cancel_run(run)
        await self._cluster.confirmation()

    async def close_run(self, run: Pubkey) -> None:
        self._stage.close_run(run)
        await self._cluster.confirmation()

    async def upgrade_program(self, version: int) -> None:
        self._stage.upgrade_program(version)
        await self._cluster.confirmation()

    async def change_rent(self, lamports_per_byte: int) -> None:
        chain = self._cluster.chain
        chain.next_rent_per_byte = lamports_per_byte
        while chain.head.rent_per_byte != chain.next_rent_per_byte:
            await self._cluster.next_block()

    async def add_rival(
        self, kind: str, price: int, max_price: int, runs: Collection[Pubkey] | None
    ) -> Pubkey:
        if kind not in KINDS:
            raise ValueError(f"no rival is named {kind!r}; choose from {', '.join(KINDS)}")
        if not 0 <= price < 2**63:
            raise ValueError(f"{price} is not a price in micro-lamports")
        cluster, key = self._cluster, self._stage.new_key()
        self._stage.pay(self._stage.faucet, key.pubkey(), _RIVAL_LAMPORTS)
        rival: Racer | FrontRunner
        if kind == "front-runner":
            rival = FrontRunner(cluster, key, runs)
        else:
            tactics = tactics_of(kind, cluster.profile, price, max_price)
            rival = Racer(cluster, self._stage, key, runs, tactics)
        rival.start()
        self._rivals[key.pubkey()] = rival
        return key.pubkey()

    async def remove_rival(self, rival: Pubkey) -> None:
        if rival not in self._rivals:
            raise LocalnetError(f"{rival} is not a rival")
        self._rivals.pop(rival).stop()

    async def account(self, address: Pubkey, length: int | None) -> Account | None:
        stored = self._cluster.chain.head.account(address)
        if stored is None:
            return None
        return Account(stored.lamports, stored.read(0, length), stored.owner, stored.executable)

    async def wait_slots(self, count: int) -> int:
        slot = self._cluster.chain.head.slot + count
        while self._cluster.chain.head.slot < slot:
            await self._cluster.next_block()
        return self._cluster.chain.head.slot

    async def books(self, signers: Collection[Pubkey] | None, with_entries: bool) -> Books:
        return self._cluster.bookkeeper.books(signers, with_entries)

    async def stats(self, since_slot: int) -> Stats:
        cluster, endpoints = self._cluster, self._endpoints
        turns: dict[int, Counter[Pubkey]] = {}
        for entry in reversed(cluster.bookkeeper.entries):
            if entry.slot < since_slot:
                break
            if entry.turns_won:
                turns.setdefault(entry.slot, Counter())[entry.signer] += entry.turns_won
        return Stats(
            slot=cluster.chain.head.slot,
            block_height=cluster.chain.head.height,
            calls=sum((each.calls for each in endpoints), Counter()),
            endpoint_calls=[each.calls for each in endpoints],
            bundle_calls=self._engine.calls,
            subscriptions=sum((each.pubsub.subscriptions() for each in endpoints), Counter()),
            connections=sum(len(each.pubsub.connections) for each in endpoints),
            quic_connections=sum((each.connections for each in self._ports), Counter()),
            counts=sum((each.counts for each in endpoints), cluster.counts),
            turns=dict(reversed(turns.items())),
        )
