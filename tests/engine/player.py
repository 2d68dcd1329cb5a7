"""The engine in a simulated world, with everything that the daemon's I/O does played for it."""

from collections import Counter

from msgspec.structs import replace

from cranker.chain.keys.fuses import FUSES_PER_WALLET
from cranker.engine.engine import Engine
from cranker.model import actions, events
from cranker.model.policy import Policy
from cranker.model.records import (
    NO_RUN,
    Correction,
    LossHistory,
    PlannedTurn,
    Recovered,
    Route,
    RunKey,
)
from tests.engine.connections import Connections
from tests.engine.makers import FOOTPRINT, address, signed
from tests.engine.stalls import Stalls
from tests.engine.world import Books, Transaction

SCAN_SLOTS = 75
JOURNAL_S, SIGNING_S = 0.004, 0.0003


class Cranker:
    def __init__(
        self,
        world,
        name="ours",
        *,
        wallets=1,
        send_rate=None,
        probing=False,
        direct=False,
        **policy,
    ):
        self.world, self.policy = world, Policy(**policy)
        self.wallets = [address(f"{name} {n}") for n in range(wallets)]
        self.fuses = {
            w: [address(f"{w} {n}") for n in range(FUSES_PER_WALLET)] for w in self.wallets
        }
        for wallet, fuses in self.fuses.items():
            world.lamports.update(dict.fromkeys(fuses, 0) | {wallet: 10**10})
        self.connections = Connections(world, self._leaders_changed, dials=direct)
        self.unfit = frozenset()
        self.audits = True
        self.unsignable = 0  # so many times, no blockhash is to be had
        self.quoted_fee = None  # if the node quotes another fee than the chain charges
        self.sees_floors = True  # whether the node tells what blocks took
        self.sampling_s = 0.0  # for which a sample of what rivals paid waits its turn
        self.slowdowns, self.windows = {}, []
        self._backoffs, self._balances, self._noticed = {}, {}, {}
        self.bookings = []
        self.reasons, self.halts, self.low_wallets = {}, [], []
        self.calls = Counter()
        self.missed_reads = 0.0  # the share of slots whose heads a lagging node does not give
        self._send_rate, self._probing = send_rate, probing
        self._pending = {}  # the journal: nonce -> (Signed, Transaction)
        self._unaudited = []
        self._starts = 0
        self._stalls = Stalls(
            world.stalled, f"{name} {world.network.schedule.leaders[0]}", world.now
        )
        world.on_slot.append(self._slot_ended)
        self.restart()

    def restart(self):
        """As after kill -9: only the ledger is left."""
        self._starts += 1
        self._watched, self.planned, self._wake_at = actions.Watch(frozenset()), {}, None
        unsettled = tuple(entry for entry, _ in self._pending.values())
        histories = self._history(False), self._history(True)
        recovered = Recovered(unsettled, *histories, tuple(self._backoffs.values()))
        first_nonce = self.world.random.getrandbits(62)
        self.engine = Engine(self.policy, self.fuses, recovered, first_nonce)
        self._reply(lambda: events.ReserveQuoted(self.world.rent))
        interval_s = 1 / self._send_rate if self._send_rate else 0.0
        self._reply(lambda: events.RouteChanged(Route.PLAIN, interval_s))
        self._leaders_changed()
        self._later(3 * self._trip_s, self._audit)
        self.scan()

    def show_a_dead_block(self):
        """Statuses put all that is pending in a block, which the chain does not keep."""
        slot = self.world.block_slot
        landings = (events.Landing(e, slot, True, None, False) for e, _ in self._pending.values())
        self.tell(events.StatusesRead(slot, tuple(landings), ()))

    def scan(self):
        self._reply(lambda: events.Scanned(self.world.block_slot, dict(self.world.heads)))

    @property
    def books(self):
        entries = [t for wallet in self.wallets for t in self.world.books[wallet].entries]
        totals = Books(entries=sorted(entries, key=lambda t: (t.slot, t.error is not None)))
        for name in ("turns", "profit", "spent", "wasted", "failures"):
            setattr(totals, name, sum(getattr(self.world.books[w], name) for w in self.wallets))
        return totals

    @property
    def turns(self):
        """Those that landed, won or not."""
        return [transaction for transaction in self.books.entries if transaction.run]

    @property
    def net_profit(self):
        paid_calls = self.calls["read"] + self.calls[Route.PLAIN]
        return self.books.profit - paid_calls * self.policy.call_lamports

    @property
    def rate(self):
        return self.world.rate(*self.wallets)

    def reason(self, run):
        return self.reasons[run]

    def tell(self, event):
        for action in self.engine.handle(event, self.world.now):
            self._act(action)
        if self._wake_at is None or self.engine.wake_at < self._wake_at:
            self._wake_at = wake_at = max(self.engine.wake_at, self.world.now)
            self._later(wake_at - self.world.now + 0.0005, self._wake, wake_at)

    def _history(self, sponsored):
        own = [b for b in self.bookings if b.signed.order.sponsored == sponsored]
        fall = 0
        for booking in own:
            fall = max(0, fall - booking.counted_lamports)
        return LossHistory(fall, tuple((b.booked_at, b.counted_lamports) for b in own))

    @property
    def _trip_s(self):
        return self.world.profile.client_delay_s

    def _later(self, delay_s, call, *arguments):
        start = self._starts
        due_at = self._stalls.after(self.world.now + delay_s)
        self.world.at(due_at, lambda: start == self._starts and call(*arguments))

    def _reply(self, read, delay_s=0.0):
        """The node answers one trip from now, and the answer takes another."""
        self.calls["read"] += 1
        start = self._starts
        self.world.after(
            delay_s + self._trip_s,
            lambda: start == self._starts and self._later(self._trip_s, self.tell, read()),
        )

    def _wake(self, wake_at):
        if wake_at == self._wake_at:
            self._wake_at = None
            self.tell(events.Tick())

    def _slot_ended(self):
        missed = self.missed_reads and self.world.random.random() < self.missed_reads
        self._balances[self.world.slot] = self.world.balances
        self._later(self._trip_s, self._slot_began, self.world.slot + 1)
        self._notice_runs()
        if self._watched.addresses and not missed:
            self._reply(self._heads, self._trip_s)
        if self._pending:
            self._reply(self._statuses, 3 * self._trip_s)
        if self.world.slot % SCAN_SLOTS == 0:
            self.scan()

    def _slot_began(self, slot):
        self.tell(events.SlotBegan(slot))
        self._leaders_changed()

    def _leaders_changed(self):
        self.connections.tend(wanted=bool(self._watched.addresses))
        self._later(0, self.tell, events.LeadersSeen(self.connections.windows()))

    def _notice_runs(self):
        """A node tells of each run that has changed and has had no turn."""
        for run, head in self.world.heads.items():
            if not head.turns and self._noticed.get(run) != head:
                self._noticed[run] = head
                noticed = events.RunNoticed(self.world.block_slot, {run: head})
                self._later(self._trip_s, self.tell, noticed)

    def _heads(self):
        heads = {run: self.world.heads[run] for run in self._watched.addresses}
        balances = self.world.balances or self.world.lamports
        payers = {payer: balances[payer] for payer in self._watched.payers if payer in balances}
        return events.HeadsRead(self.world.block_slot, heads, payers)

    def _statuses(self):
        slot, landings, missing = self.world.block_slot, [], []
        for nonce, (entry, sent) in self._pending.items():
            if sent.slot is not None and sent.slot <= slot:
                at_transfer = isinstance(sent.error, str)
                code = None if at_transfer else sent.error
                landings.append(
                    events.Landing(
                        entry, sent.slot, not sent.error, code, sent.slot < slot, at_transfer
                    )
                )
            elif slot > sent.last_height + 1:
                self._later(self._trip_s, self.tell, events.Lapsed(entry, proved=True))
            else:
                missing.append(nonce)
        return events.StatusesRead(slot, tuple(landings), tuple(missing))

    def _audit(self):
        if not self.audits:
            return
        self.calls["read"] += 1
        landed = [sent.slot for _, sent in self._pending.values() if sent.slot is not None]
        slot = min([self.world.block_slot, *landed]) - 1
        if not self._balances:  # no slot has ended yet
            self._balances[slot] = dict(self.world.lamports)
        for wallet in self.wallets:
            due = [p for p in self._unaudited if p[1].owner == wallet and p[1].slot <= slot]
            done = {sent for _, sent in due}
            self._unaudited = [pair for pair in self._unaudited if pair[1] not in done]
            corrections = []
            for booking, sent in due:
                if booking.profit_lamports != sent.net:
                    reward = sent.net + sent.fee + booking.tip_lamports
                    true = replace(booking, fee_lamports=sent.fee, reward_lamports=reward)
                    self.bookings[self.bookings.index(booking)] = true
                    corrections.append(Correction(booking, true))
            balances = next(
                (self._balances[s] for s in range(slot, slot - 20, -1) if s in self._balances),
                self.world.lamports,
            )
            fuses = {fuse: balances[fuse] for fuse in self.fuses[wallet]}
            self.tell(
                events.Audited(
                    wallet,
                    slot,
                    balances[wallet],
                    tuple(corrections),
                    fuses=fuses,
                    unfit=self.unfit,
                )
            )

    def _act(self, action):
        world = self.world
        match action:
            case actions.Watch(addresses):
                if addresses - self._watched.addresses:
                    self._reply(self._heads)
                self._watched = action
                self.connections.tend(wanted=bool(addresses))
            case actions.WantPlan():
                self._later(0.05, self._plan, action)
            case actions.DropPlan(run):
                self.planned = {key: n for key, n in self.planned.items() if key[0] != run}
            case actions.QuoteFee(shape):
                self._reply(
                    lambda: events.FeeQuoted(
                        shape, self.quoted_fee or world.base_fee, world.next_epoch_slot
                    )
                )
            case actions.SampleWinners(run):
                self._reply(lambda: self._winners(run), self.sampling_s + 4 * self._trip_s)
            case actions.SampleFloor(slot):
                rank = world.network.schedule.leader(slot).rank_floor * self.sees_floors
                sample = events.FloorSampled(world.floor * self.sees_floors, slot, rank)
                self._reply(lambda: sample, world.profile.slot_s)
            case actions.WantAudit():
                self._later(2 * self._trip_s, self._audit)
            case actions.Sign(drafts) if self.unsignable:
                self.unsignable -= 1
                self._reply(lambda: events.Withdrawn(tuple(d.order.nonce for d in drafts)))
            case actions.Sign(drafts):
                for draft in drafts:
                    self._journal(draft)
                journalled = events.Journalled(frozenset(draft.order.nonce for draft in drafts))
                self._later(JOURNAL_S + SIGNING_S * len(drafts), self.tell, journalled)
            case actions.Deliver():
                self._send(action)
            case actions.Remember(backoff):
                self._backoffs[backoff.address, backoff.opened_slot] = backoff
            case actions.RunSlowed(run, cause):
                self.slowdowns[run.address] = cause
            case actions.WindowClosed():
                self.windows.append(action)
            case actions.Book(booking):
                self.bookings.append(booking)
                _, sent = self._pending.pop(booking.signed.order.nonce)
                if booking.slot is not None:
                    self._unaudited.append((booking, sent))
            case actions.RunChanged(run, reason):
                self.reasons[run.address] = reason
            case actions.HaltChanged(reason):
                self.halts.append(reason)
            case actions.WalletChanged(wallet, low):
                self.low_wallets.append((wallet, low))

    def _journal(self, draft):
        order, slot = draft.order, self.world.slot
        run = None if order.run == NO_RUN else order.run.address
        sent = Transaction(
            *(order.payer, run, order.first_turn, order.turn_count),
            *(order.price_microlamports, slot + 150, draft.shape.compute_limit, order.tip_lamports),
            *(order.transfers, order.wallet),
        )
        self._pending[order.nonce] = signed(order, slot, self.world.now), sent

    def _send(self, action):
        world, route = self.world, action.route
        nonces = tuple(order.nonce for order in action.orders)
        sent = [self._pending[nonce][1] for nonce in nonces if nonce in self._pending]
        self.calls[route] += 1 if route is Route.BUNDLE else len(sent)
        if route is Route.DIRECT:
            taken = self.connections.send(action.first_slot, sent)
        elif route is Route.PLAIN:
            taken = True
            for transaction in sent:
                delay_s = self._trip_s + 0.002 * world.random.random()
                world.after(delay_s, world.forward, transaction)
        elif (taken := world.bundles_up) and sent:
            world.after(self._trip_s, world.forward_bundle, sent)
        if not taken:
            refusal = events.SendRefused(nonces, 0.2, False, route, action.first_slot)
            self._later(2 * self._trip_s * (route is Route.BUNDLE), self.tell, refusal)

    def _plan(self, want):
        run, key = self.world.runs[want.run.address], (want.run, want.generation)
        first = max(self.planned.get(key, 0), want.head.turns)
        until = min(want.head.turns + 1 if self._probing else want.until_turn, run.length)
        self.planned[key] = until
        turns = tuple(PlannedTurn(n, (1,), run.units_of(n), b"") for n in range(first, until))
        end = events.PlanEnd.COMPLETE if until == run.length else None
        self.tell(
            events.Planned(*key, FOOTPRINT, turns, not self._probing, end, until if end else 0)
        )

    def _winners(self, run: RunKey):
        theirs = [
            sent
            for signer, books in self.world.books.items()
            if signer not in self.wallets
            for sent in books.entries[-100:]
            if sent.run == run.address and self.world.slot - 12 < sent.slot < self.world.slot
        ]
        latest = sorted((t for t in theirs if not t.error), key=lambda sent: -sent.first_turn)[:2]
        winners = tuple(events.Winner(t.signer, t.slot, t.turn_count, t.price) for t in latest)
        return events.WinnersSampled(run, winners)
