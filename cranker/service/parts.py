"""Builds the daemon's parts, wires them together, and runs them."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from random import Random

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.pubsub.stalls import StallDetector
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.replies import CallMade
from cranker.chain.rpc.bundles import BundleEngine
from cranker.chain.rpc.node import Node
from cranker.control.protocol import Refused
from cranker.control.server import ControlServer
from cranker.curta import RunHead
from cranker.driver import Driver, Observer
from cranker.engine.engine import Engine
from cranker.ledger.audit.auditor import Auditor
from cranker.ledger.audit.reconciler import Reconciler
from cranker.ledger.journal.activity import Activity
from cranker.ledger.journal.calls import CallMeter
from cranker.ledger.ledger import Ledger, LedgerError
from cranker.ledger.reports.recent import RecentProfit, RecentWithdrawals
from cranker.ledger.retention.space import Space
from cranker.model import actions
from cranker.model.events import Event, Tick
from cranker.model.records import Booking, Signed
from cranker.model.snapshot import Snapshot
from cranker.rehearsal.planner import Planner
from cranker.sending.fee_check import FeeCheck
from cranker.sending.follower import Follower
from cranker.sending.quotes import Quoter
from cranker.sending.routes.bundle import BundleRoute
from cranker.sending.routes.direct import DirectRoute
from cranker.sending.routes.rpc import RpcRoute
from cranker.sending.sender import Sender
from cranker.service import binding, routing, takeover
from cranker.service.leaders import LeaderFeed
from cranker.service.payers import Payers
from cranker.service.place import Place
from cranker.service.standby import PATIENCE_S, Standby
from cranker.settings import Settings, reloading
from cranker.telemetry.costs import CostMetrics
from cranker.telemetry.direct import DirectMetrics
from cranker.telemetry.logs import configure_logs
from cranker.telemetry.observer import Telemetry
from cranker.telemetry.rivalry import Rivalry
from cranker.tracking.admission import Admission
from cranker.tracking.budget import CallBudget
from cranker.tracking.market import Market
from cranker.tracking.scanner import Scanner
from cranker.tracking.tracker import Tracker
from cranker.treasury.payouts import Payouts
from cranker.treasury.transfer_sender import TransferSender
from cranker.treasury.withdrawals import Slip

_LEAST_FEE_LAMPORTS = 5_000


class Parts:
    def __init__(
        self,
        settings: Settings,
        wallets: Sequence[Keypair],
        driver: Driver,
        ledger: Ledger,
        observers: Sequence[Observer],
        place: Place,
    ) -> None:
        self.settings, self.keys, self.driver, self.ledger = settings, wallets, driver, ledger
        self.observers, self._policy = observers, settings.policy()
        self.control = ControlServer(place.folder)
        self.place = place
        self.profit, self.rivalry = RecentProfit(), Rivalry(driver.now())
        self.withdrawals = RecentWithdrawals()
        self.wallets = [key.pubkey() for key in wallets]
        self.payers = Payers(self.wallets)
        # Random, so that no two processes make the same nonce even on one state folder.
        first_nonce = secrets.randbits(62)
        fuses = {key.pubkey(): fuse_keys(key) for key in wallets}
        self._signers = [*wallets, *(key for keys in fuses.values() for key in keys)]
        addresses = {wallet: [key.pubkey() for key in keys] for wallet, keys in fuses.items()}
        self._fuses = addresses
        self.standby = Standby(Random(first_nonce).uniform(*PATIENCE_S))
        ledger.configure(settings.archive_days, settings.monthly_cost)
        self.space = Space(place.folder)
        self.activity = Activity(
            ledger, self.snapshot, lambda: self.rivalry.newly_taken(driver.now())
        )
        self.engine = Engine(settings.policy(), addresses, ledger.recovered, first_nonce)

    async def open(self, stack: AsyncExitStack) -> None:
        await self._connect(stack)
        self._build_sending()
        self._build_tracking()
        self._build_accounting()
        vital = (self.tracker, self.quoter, self.sender, self.follower, self.reconciler)
        self.telemetry.depend_on(*(part.streak for part in vital))

    async def _connect(self, stack: AsyncExitStack) -> None:
        settings, emit = self.settings, self.driver.emit
        meter = self.meter = CallMeter(self.ledger, lambda: self.settings.call_cost)
        stack.callback(meter.write)
        stack.callback(self.activity.write)
        budget = self.budget = CallBudget(
            lambda: self._policy.call_budget_per_hour, len(self.keys), emit
        )
        node = self.node = Node(
            settings.rpc_access,
            request_rate=settings.rpc_rate,
            send_rate=settings.send_rate,
            observe=self.called,
            received=partial(budget.downloaded, "http"),
            genesis=await self.ledger.genesis_hash(),
        )
        await stack.enter_async_context(node)
        self._stack = stack
        await self.ledger.transact(lambda db: self.profit.recover(db, self.driver.now()))
        await self.ledger.transact(lambda db: self.withdrawals.recover(db, self.driver.now()))
        self._bundles = BundleRoute(await self._bundle_engine(settings))
        self.subscriptions = Subscriptions(
            settings.ws_access,
            self.called,
            admits=node.admits,
            believes=node.believes,
            received=self._streamed,
        )
        self._stalls = StallDetector(node, self.subscriptions)
        self.telemetry = Telemetry(
            self.snapshot, node, self.subscriptions, dry_run=settings.dry_run
        )
        self.direct = DirectRoute(
            node, settings.rpc_urls, settings.staked_key(self.wallets), slot_s=self._slot_s
        )
        self.leaders = LeaderFeed(self.direct, lambda: self.settings, emit)
        self.subscriptions.on_slots(self.leaders.slot_began)
        self.telemetry.registry.register(DirectMetrics(self.direct))
        costs = CostMetrics(
            lambda: self._policy, lambda: meter.cost_lamports, budget.downloaded_bytes
        )
        self.telemetry.registry.register(costs)

    def _build_sending(self) -> None:
        node, program_id, emit = self.node, self.settings.program_id, self.driver.emit
        self.follower = Follower(node, self.ledger.recovered, emit=emit)
        self.quoter = Quoter(
            node,
            program_id,
            self.wallets[0],
            slot_s=self._slot_s,
            emit=emit,
            read_rent=lambda slot: self.reconciler.read_rent(slot),
        )
        self.fee_check = FeeCheck(node, program_id, self._richest_wallet)
        self.sender = Sender(
            (RpcRoute(node), self._bundles, self.direct),
            program_id,
            self._signers,
            quoter=self.quoter,
            follower=self.follower,
            journal=self.journal,
            clock=self.driver.now,
            emit=emit,
        )

    def _build_tracking(self) -> None:
        node, settings, emit = self.node, self.settings, self.driver.emit
        program_id = settings.program_id
        self.scanner = Scanner(
            node,
            self.subscriptions,
            program_id,
            interval_s=settings.scan_interval,
            finished_too=bool(settings.policy().settle),
            admission=Admission(self.budget, self._may_pay),
            emit=emit,
            failed=self.telemetry.scan_failed,
        )
        self.tracker = Tracker(
            node,
            self.subscriptions,
            program_id,
            slot_s=self._slot_s,
            emit=self.emit_screened,
            read=self.follower.nudge,
            payers_read=self.payers.see,
        )
        ours = set() if settings.dry_run else {key.pubkey() for key in self._signers}
        self.market = Market(node, program_id, ours, is_ours=self.follower.is_ours, emit=emit)
        self.planner = Planner(
            node,
            program_id=program_id,
            payer=self._richest_wallet,
            cache_dir=self.place.folder / "weights",
            rehearse=settings.rehearsal,
            memory_bytes=settings.rehearsal_memory,
            cache_bytes=settings.cache_size,
            emit=emit,
        )

    def _build_accounting(self) -> None:
        node, settings = self.node, self.settings
        self.auditor = Auditor(self.ledger, node, self.follower, lambda: self.settings)
        # A dry run's audit would take each turn of a real daemon's for a stranger's doing.
        auditor = None if settings.dry_run else self.auditor
        self.reconciler = Reconciler(
            node,
            auditor,
            self.keys,
            emit=partial(takeover.emit_audit, self),
            payers_read=self.payers.see,
        )
        self.payouts = Payouts(
            node,
            TransferSender(node, self.ledger, self.follower, self._book),
            self.keys,
            settings=lambda: self.settings,
            halted=lambda: self.snapshot().halt is not None,
            audit_soon=self.reconciler.hurry,
        )
        self.control.add("rebuild", float, self._rebuild)
        self.control.add("withdraw", Slip, self.payouts.withdraw)

    async def adopt(self, new: Settings) -> None:
        """Put reloaded settings in force: all of them, or after a ChainError none."""
        old = self.settings
        bundles = self._bundles.engine
        if reloading.of_bundles(new) != reloading.of_bundles(old):
            bundles = await self._bundle_engine(new)
        if reloading.of_node(new) != reloading.of_node(old):
            await self.node.switch(new.rpc_access, new.rpc_rate, new.send_rate)
            self.telemetry.endpoints_changed()
            binding.remember_endpoints(self.node, self.ledger)
        self.settings, self._policy, self._bundles.engine = new, new.policy(), bundles
        if new.ws_access != old.ws_access:
            self.subscriptions.switch(new.ws_access)
        if new.rpc_urls != old.rpc_urls:
            self.direct.switch(new.rpc_urls)
        if new.log_level != old.log_level:
            configure_logs(new.log_level)
        self.scanner.reconfigure(new.scan_interval, finished_too=bool(new.policy().settle))
        self.leaders.reconfigure()
        self.steer(paused=self.engine.paused)
        self.sender.report_routes()

    def steer(self, *, paused: bool) -> None:
        policy, standby = self.settings.policy(), self.standby.standing_by
        self.engine.steer(policy, paused=paused, standby=standby, now=self.driver.now())
        self.driver.emit(Tick())

    async def _bundle_engine(self, settings: Settings) -> BundleEngine | None:
        engine = settings.bundle_engine(lambda call: self.telemetry.called(call))
        return await self._stack.enter_async_context(engine) if engine else None

    async def work(self) -> None:
        """Run all that needs the cluster."""
        async with asyncio.TaskGroup() as group:
            for part in (
                self.subscriptions,
                self._stalls,
                self.scanner,
                self.tracker,
                self.market,
                self.planner,
                self.quoter,
                self.fee_check,
                self.direct,
                self.sender,
                self.follower,
                self.payouts,
                self.meter,
                self.reconciler,
                self.activity,
                self.space,
            ):
                group.create_task(part.run())
            hooks = partial(takeover.caught_up_some, self), partial(takeover.may_catch_up, self)
            group.create_task(self.auditor.catch_up.run(self._fuses, *hooks))
            payers = [key.pubkey() for key in self._signers]
            group.create_task(takeover.watch_for_undone_work(self, payers))

    async def _rebuild(self, since: float) -> None:
        if len(self.snapshot().wallets) < len(self.wallets):
            raise Refused("the daemon has yet to read its balances; try again in a moment")
        await self.auditor.catch_up.fetch_past(self.wallets, since)

    def emit_screened(self, event: Event) -> None:
        self.driver.emit(self.payers.screened(event))

    def called(self, call: CallMade) -> None:
        self.telemetry.called(call)
        if not self.settings.dry_run:  # which earns nothing by design, so only its bytes count
            self.budget.called()
        self.profit.called(self.meter.count(call.method), self.driver.now())

    def _streamed(self, count_bytes: int) -> None:
        self.budget.downloaded("websocket", count_bytes)
        self.profit.called(self.meter.count_streamed(count_bytes), self.driver.now())

    def _may_pay(self, address: Pubkey, head: RunHead) -> bool:
        return self._policy.refusal(address, head, _LEAST_FEE_LAMPORTS) is None

    def _book(self, booking: Booking) -> None:
        """For a transaction that the engine did not order."""
        self.ledger.book(booking)
        routing.observe(self, actions.Book(booking))

    async def journal(self, batch: Sequence[Signed]) -> bool:
        try:
            await self.ledger.journal(batch)
        except LedgerError:
            return False  # the ledger has said why, and the engine has halted
        return True

    def snapshot(self) -> Snapshot:
        return self.engine.snapshot(self.driver.now())

    def _slot_s(self) -> float:
        return self.engine.slot_s

    def _richest_wallet(self) -> Pubkey:
        return self.engine.richest_wallet
