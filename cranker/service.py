"""The daemon: the one place that wires the parts together and supervises their tasks."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from typing import assert_never

import structlog
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.errors import WrongCluster
from cranker.chain.fuses import fuse_keys
from cranker.chain.node import Node
from cranker.chain.pubsub import Subscriptions
from cranker.chain.replies import CallMade
from cranker.chain.retries import patiently
from cranker.curta import config_address
from cranker.driver import Driver, Observer
from cranker.engine.engine import Engine
from cranker.ledger.audit import Auditor
from cranker.ledger.ledger import Ledger, LedgerError
from cranker.ledger.reconciler import Reconciler
from cranker.model import actions
from cranker.model.events import Event, HeadsRead, Stopping
from cranker.model.records import Route, Signed
from cranker.model.snapshot import Snapshot
from cranker.rehearsal.planner import Sections
from cranker.sending.follower import Follower
from cranker.sending.quotes import Quoter
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.carrier import Carrier
from cranker.sending.routes.direct import DirectRoute
from cranker.sending.routes.rpc import RpcRoute
from cranker.sending.sender import Sender
from cranker.settings import NOT_A_PROGRAM, Settings, SettingsError
from cranker.telemetry.direct import DirectMetrics
from cranker.telemetry.observer import Telemetry
from cranker.tracking.market import Market
from cranker.tracking.scanner import Scanner
from cranker.tracking.tracker import Tracker

log = structlog.get_logger()

# With the ledger's own time to close, these keep a stop within ten seconds.
_DRAIN_S = 4.0
_LAST_AUDIT_S = 1.5
_MAX_CONNECT_RETRY_S = 15.0


async def serve(
    settings: Settings,
    wallets: Sequence[Keypair],
    stop: asyncio.Event,
    observers: Sequence[Observer] = (),
) -> None:
    """Turn runs until `stop` is set. If any task fails, all end: the journal makes that safe."""
    driver = Driver()
    async with AsyncExitStack() as stack:
        ledger = await stack.enter_async_context(
            Ledger(settings.state_dir, driver.emit, clock=driver.now)
        )
        service = _Service(settings, wallets, driver, ledger, observers)
        await service.open(stack)
        try:
            await service.run(stop)
        except ExceptionGroup as group:
            raise _first(group) from None
    if unwritten := ledger.unwritten_bookings:
        meaning = "they stay in the journal, and the next start settles them"
        log.warning("bookings_unwritten", count=unwritten, meaning=meaning)
    log.info("stopped", unsettled=service.snapshot().in_flight + unwritten)


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


class _Service:
    def __init__(
        self,
        settings: Settings,
        wallets: Sequence[Keypair],
        driver: Driver,
        ledger: Ledger,
        observers: Sequence[Observer],
    ) -> None:
        self._settings, self._keys, self._driver, self._ledger = settings, wallets, driver, ledger
        self._observers = observers
        self._wallets = [key.pubkey() for key in wallets]
        # Random, so that no two processes make the same nonce even on one state folder.
        first_nonce = secrets.randbits(62)
        fuses = {key.pubkey(): fuse_keys(key) for key in wallets}
        self._signers = [*wallets, *(key for keys in fuses.values() for key in keys)]
        addresses = {wallet: [key.pubkey() for key in keys] for wallet, keys in fuses.items()}
        self._engine = Engine(settings.policy(), addresses, ledger.recovered, first_nonce)

    async def open(self, stack: AsyncExitStack) -> None:
        settings, emit, program_id = self._settings, self._driver.emit, self._settings.program_id
        node = self._node = Node(
            settings.rpc_access,
            request_rate=settings.rpc_rate,
            send_rate=settings.send_rate,
            observe=self._called,
            genesis=await self._ledger.genesis_hash(),
        )
        await stack.enter_async_context(node)
        carriers: dict[Route, Carrier] = {Route.PLAIN: RpcRoute(node)}
        if bundles := settings.bundle_engine(self._called):
            await stack.enter_async_context(bundles)
            carriers[Route.BUNDLE] = BundleRoute(bundles)
        self._subscriptions = Subscriptions(
            settings.ws_access, self._called, admits=node.admits, believes=node.believes
        )
        self._telemetry = Telemetry(
            self.snapshot, node, self._subscriptions, dry_run=settings.dry_run
        )
        self._direct = DirectRoute(
            node, settings.rpc_urls, settings.staked_key(self._wallets), slot_s=self._slot_s
        )
        self._subscriptions.on_slots(self._direct.slot_began)
        self._telemetry.registry.register(DirectMetrics(self._direct))
        self._follower = Follower(node, self._ledger.recovered.unsettled, emit=emit)
        self._quoter = Quoter(node, program_id, self._wallets[0], slot_s=self._slot_s, emit=emit)
        self._sender = Sender(
            carriers | {Route.DIRECT: self._direct},
            program_id,
            self._signers,
            quoter=self._quoter,
            follower=self._follower,
            journal=self._journal,
            clock=self._driver.now,
            emit=emit,
        )
        self._scanner = Scanner(
            node,
            self._subscriptions,
            program_id,
            interval_s=settings.scan_interval,
            finished_too=bool(settings.policy().settle),
            emit=emit,
            failed=self._telemetry.scan_failed,
        )
        self._tracker = Tracker(
            node,
            self._subscriptions,
            program_id,
            slot_s=self._slot_s,
            emit=emit,
            read=self._follower.nudge,
        )
        ours = {key.pubkey() for key in self._signers}
        self._market = Market(node, program_id, ours, is_ours=self._follower.is_ours, emit=emit)
        self._sections = Sections(
            node,
            program_id=program_id,
            payer=self._richest_wallet,
            cache_dir=settings.state_dir / "weights",
            rehearse=settings.rehearsal,
            memory_bytes=settings.rehearsal_memory,
            cache_bytes=settings.cache_size,
            emit=emit,
        )
        self._reconciler = Reconciler(
            node, Auditor(self._ledger, node, self._follower), self._keys, emit=emit
        )
        vital = (self._tracker, self._quoter, self._sender, self._follower, self._reconciler)
        self._telemetry.depend_on(*(part.streak for part in vital))

    async def run(self, stop: asyncio.Event) -> None:
        settings = self._settings
        log.info(
            "starting",
            program=settings.program_id,
            wallets=self._wallets,
            endpoints=[endpoint.label for endpoint in self._node.endpoints],
            unsettled=len(self._ledger.recovered.unsettled),
            dry_run=settings.dry_run,
        )
        async with asyncio.TaskGroup() as group:
            bound = asyncio.Event()
            tasks = [
                group.create_task(work)
                for work in (
                    self._telemetry.run(settings.metrics_host, settings.metrics_port),
                    self._work(bound),
                    self._driver.run(self._engine, self._act, self._observe),
                )
            ]
            await stop.wait()
            self._sender.stop()
            self._driver.emit(Stopping())
            if bound.is_set():
                await self._book_what_resolves()
            for task in tasks:
                task.cancel()
        self._telemetry.summarise()

    async def _work(self, bound: asyncio.Event) -> None:
        await self._bind()
        bound.set()
        async with asyncio.TaskGroup() as group:
            for part in (
                self._subscriptions,
                self._scanner,
                self._tracker,
                self._market,
                self._sections,
                self._quoter,
                self._direct,
                self._sender,
                self._follower,
                self._reconciler,
            ):
                group.create_task(part.run())

    async def _bind(self) -> None:
        """Wait for a node, then make sure of the cluster and the program before anything else."""
        program_id = self._settings.program_id
        try:
            read = await patiently(
                lambda: self._node.accounts([program_id, config_address(program_id)], length=0),
                attempts=None,
                first_s=0.5,
                longest_s=_MAX_CONNECT_RETRY_S,
                when=lambda error: not isinstance(error, WrongCluster),
                failed=self._telemetry.scan_failed,
            )
        except WrongCluster as error:
            raise SettingsError(
                f"CRANKER_RPC_URL is not on the cluster of the ledger in CRANKER_STATE_DIR "
                f"({error}); correct the URL, or give this cluster a state folder of its own"
            ) from None
        program, config = read.value
        if program is None or not program.executable:
            raise SettingsError(NOT_A_PROGRAM)
        if config is None or config.owner != program_id:
            raise SettingsError(
                "CRANKER_PROGRAM_ID is a program with no curta Config account; give curta's address"
            )
        await self._ledger.bind(await self._node.genesis_hash(), program_id)

    async def _book_what_resolves(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await self._follower.drained()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_AUDIT_S):
                await self._reconciler.reconcile()

    def _act(self, action: actions.Action) -> None:
        match action:
            case actions.Send() | actions.Resend():
                self._sender.submit(action)
            case actions.Book(booking):
                self._ledger.book(booking)
            case actions.Remember(backoff):
                self._ledger.remember(backoff)
            case actions.Watch(addresses, payers):
                self._tracker.watch(addresses, payers)
                self._scanner.watching(bool(addresses))
                if self._settings.direct and not self._settings.dry_run:
                    self._direct.want(bool(addresses))
            case actions.WantPlan():
                self._sections.want(action)
            case actions.DropPlan(run):
                self._sections.drop(run)
            case actions.QuoteFee(shape):
                self._quoter.quote(shape)
            case actions.SampleWinners(run):
                self._market.sample_winners(run)
            case actions.SampleFloor(slot):
                self._market.sample_floor(slot)
            case actions.WantAudit():
                self._reconciler.hurry()
            case (
                actions.RunChanged()
                | actions.RunSlowed()
                | actions.WalletSigns()
                | actions.HaltChanged()
                | actions.WalletChanged()
            ):
                pass  # for telemetry alone
            case _:
                assert_never(action)

    def _observe(self, fact: Event | actions.Action) -> None:
        if isinstance(fact, HeadsRead):  # so that the slot is known with no websocket too
            self._direct.slot_began(fact.slot + 1)
            self._sender.report_routes()
        self._telemetry.saw(fact)
        for observer in self._observers:
            observer(fact)

    def _called(self, call: CallMade) -> None:
        self._telemetry.called(call)

    async def _journal(self, batch: Sequence[Signed]) -> bool:
        try:
            await self._ledger.journal(batch)
        except LedgerError:
            return False  # the ledger has said why, and the engine has halted
        return True

    def snapshot(self) -> Snapshot:
        return self._engine.snapshot(self._driver.now())

    def _slot_s(self) -> float:
        return self._engine.slot_s

    def _richest_wallet(self) -> Pubkey:
        return self._engine.richest_wallet
