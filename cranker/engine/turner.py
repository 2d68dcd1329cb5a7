"""The next send for one run: a new transaction, the same bytes again, or why there is none."""

from dataclasses import dataclass, field
from math import inf

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.engine.depth import wallet_depth
from cranker.engine.flight import Flight, State
from cranker.engine.funding import Funder
from cranker.engine.fuses import Fuse, Fuses
from cranker.engine.line import Ladder, Line
from cranker.engine.link import Link
from cranker.engine.offers import Offer, make_offer
from cranker.engine.orders import Orders
from cranker.engine.pacing import window_of
from cranker.engine.quotes import Fees
from cranker.engine.rests import Backoffs
from cranker.engine.results import Results
from cranker.engine.run import Run
from cranker.engine.wallets import Wallets
from cranker.model.actions import Action, Resend, Send, WalletSigns
from cranker.model.constants import WINDOW_SLOTS
from cranker.model.events import PlanEnd
from cranker.model.policy import Policy
from cranker.model.reasons import Reason, Unfused
from cranker.model.records import Route

_END_REASONS = {
    PlanEnd.COMPLETE: Reason.NOT_RUNNING,
    PlanEnd.BUDGET: Reason.UNDERFUNDED,
    PlanEnd.FAILS: Reason.WOULD_FAIL,
    PlanEnd.TOO_COSTLY: Reason.TOO_COSTLY,
}
_CHASE_SPEED = 2.5  # sends for each turn that the rival takes
_RUNNING_SLOTS = 0.6  # in which a leader may still run a ladder's end, which a new one outranks
_STAGING_SLOTS = 2  # that a backlog needs to reach the next leader


class Wait(Struct, frozen=True):
    """The run is being turned, but nothing is due before this time or the next event."""

    until: float = inf


Step = Send | Resend | Wait | Reason


@dataclass(slots=True)
class Turner:
    """Chooses a run's next send, records it in the run and holds its cost against the limits."""

    policy: Policy
    fees: Fees
    link: Link
    wallets: Wallets
    fuses: Fuses
    backoffs: Backoffs
    orders: Orders
    funder: Funder
    results: Results
    actions: list[Action]
    told: set[tuple[Pubkey, Unfused]] = field(default_factory=set)

    def step(self, run: Run, now: float) -> Step:
        if run.read_at is None:
            return Reason.PLANNING
        if now - run.read_at > 1.0 + 3 * self.link.pace.slot_s:
            return Wait()  # the head is too old to spend money on
        line = run.line
        held_up = line and line.flights and (line.stalled_reads or run.rivals.pipelining(run.slot))
        if line and held_up and (reason := self._reprice(run, line, now)):
            return reason
        if run.line and (due := run.line.due()):
            return self._resend(run, run.line, *due, now)
        return self._extend(run, now)

    def _reprice(self, run: Run, line: Line, now: float) -> Reason | None:
        """Give up a line that waits at too low a price, or on a route that we have left."""
        offer = self._offer(run, line.flights[0].order.first_turn, now)
        if isinstance(offer, Reason):
            return offer if offer is Reason.OUTBID else None
        outranked = offer.ladder.bid_microlamports > line.ladder.bid_microlamports
        if outranked or line.bundled != (self.link.routes.current is Route.BUNDLE):
            run.end_line()
        return None

    def _offer(self, run: Run, turn: int, now: float) -> Offer | Reason:
        plan = run.plan
        if plan.end is not None and plan.ends_at(run.head.turns):
            return _END_REASONS[plan.end]
        if plan.footprint is None or turn not in plan.turns:
            return Reason.PLANNING
        return make_offer(run, turn, plan.footprint, self.policy, self.fees, self.link, now)

    def _extend(self, run: Run, now: float) -> Step:
        line = run.line
        if line and not line.flights and (line.wallet != run.wallet or not run.share):
            run.end_line()
            line = None
        if line and line.flights and len(line.flights) >= self._depth(run, line):
            return Reason.QUEUED
        began_at = (run.read_at or now) - self.link.pace.delay_s  # of the slot now being made
        gone = line is None or line.gone(began_at)
        running_slots = 0 if run.rivals.contested(run.slot) else _RUNNING_SLOTS
        clear_at = began_at + running_slots * self.link.pace.slot_s if gone else inf
        if line and line.spent and line.flights and now < clear_at:
            return Wait(clear_at)
        if line and (until := self._not_before(run, line, len(line.flights), now)) > now:
            return Wait(until)
        lead_turns = run.rivals.lead_turns(run.slot, self.link.pace.wallet.per_slot)
        turn = line.next_turn if line else run.free_turn + lead_turns
        if run.sizing_up_rivals(now):
            return Reason.PLANNING
        offer = self._offer(run, turn, now)
        if isinstance(offer, Reason):
            return offer
        if self.policy.dry_run:
            return Reason.DRY_RUN
        if run.wallet is None or not (run.share or run.in_flight):
            return Reason.QUEUED if run.wallet else Reason.WALLET_LOW
        end = offer.packs[0][-1].index + 1
        if run.in_flight and end not in run.plan.turns and not run.plan.ends_at(end):
            return Reason.PLANNING  # the pack may yet grow
        if line is None:
            judged = run.verdict_slot != run.slot
            return self._start(run, run.wallet, offer, turn, now) if judged else Wait()
        if not self._next_rung(line, offer.ladder, gone=gone and not self._stages(run)):
            if line.flights:
                return Wait()
            run.end_line()
            return Wait(now)
        return self._send(run, line, offer, now)

    def _depth(self, run: Run, line: Line) -> int:
        if line.bundled:
            return 2 * min(run.share, self.link.bundles.size)
        ladder = line.ladder
        if line.fuse:
            surplus = self.fuses.float_lamports(line.fuse) - ladder.float_lamports(run.failures)
            # A large float would pay for a whole line's failures, so it is collected first.
            large = surplus >= ladder.terms.reward_lamports
            return 1 if large and run.head.turns <= line.first_turn else run.share
        margin, fee = ladder.terms.margin_at(ladder.top_microlamports), ladder.top_fee_lamports
        net, racing = self.backoffs[run.key].net_lamports, run.failures - 1
        return min(run.share, wallet_depth(margin, fee, net, self.link.wins_per_gap, racing))

    def _start(self, run: Run, wallet: Pubkey, offer: Offer, turn: int, now: float) -> Step:
        routes, ladder = self.link.routes, offer.ladder
        if (until := routes[routes.current].next_send_at) > now:
            return Wait(until)
        slots_left = WINDOW_SLOTS - (run.slot + 1) % WINDOW_SLOTS
        if self._stages(run) and slots_left < _STAGING_SLOTS:
            return Wait()
        # A bundle that fails costs nothing, so it needs no fuse.
        bundled, fuse = routes.current is Route.BUNDLE, None
        if not bundled:
            found = ladder.unfused or self.funder.fuse_for(run, wallet, ladder, now)
            if isinstance(found, Fuse):
                fuse = found
            elif not isinstance(found, Unfused):
                return found or Wait()
            elif (wallet, found) not in self.told:
                self.told.add((wallet, found))
                self.actions.append(WalletSigns(wallet, found))
        line = run.line = Line(wallet, fuse, ladder, turn, bundled=bundled)
        if self._stages(run):
            line.opens_slot = run.slot + 1 + slots_left
        return self._send(run, line, offer, now)

    def _stages(self, run: Run) -> bool:
        """Whether to build the backlog at the next leader, where no turn can overtake another."""
        deep = run.share > self.link.per_slot and not run.rivals.contested(run.slot)
        return deep and self.link.pace.rough and self.link.routes.current is Route.DIRECT

    def _next_rung(self, line: Line, ladder: Ladder, *, gone: bool) -> bool:
        """Set the line's next price. False if the line must first run out."""
        if line.bundled != (self.link.routes.current is Route.BUNDLE):
            return False
        if line.fuse and (ladder.unfused or line.wallet in self.fuses.shared):
            return False
        price = min(line.price_microlamports, ladder.top_microlamports)
        same = (ladder.shape, ladder.terms) == (line.ladder.shape, line.ladder.terms)
        if not line.bundled and same and not line.spent and price >= ladder.bid_microlamports:
            line.descend(price, ladder.bid_microlamports)
        elif line.bundled or (gone and (line.fuse or ladder.unfused)):
            # A new ladder outranks the old one. A wallet that stood in for a fuse tries one again.
            line.climb(ladder)
        else:
            return False
        fee = line.ladder.terms.fee_at(line.price_microlamports)
        return not line.fuse or self.fuses.float_lamports(line.fuse) >= fee

    def _queues(self, run: Run, line: Line, position: int, now: float) -> bool:
        # A rival with a backlog takes any room that we leave, which costs more than a rare gap.
        surely = run.failures == 1 or not run.rivals.backlogged
        since_s = now - (run.read_at or now)
        return line.staged(run.slot) or self.link.pace.queues(position, since_s, surely=surely)

    def _spacing_s(self, run: Run, line: Line, position: int, now: float) -> float:
        """The time since the send before, which this one must not overtake unless that queues."""
        pace = self.link.pace
        spacing_s = pace.spacing_s(queued=self._queues(run, line, max(0, position - 1), now))
        if run.rivals.pipelining(run.slot):
            spacing_s = min(spacing_s, pace.slot_s / (_CHASE_SPEED * run.rivals.turns_per_slot))
        return spacing_s

    def _not_before(self, run: Run, line: Line, position: int, now: float) -> float:
        link, route = self.link, self.link.route_of(line)
        if not line.bundled:
            spaced_at = line.sent_at + self._spacing_s(run, line, position, now)
        elif position == 0:
            spaced_at = -inf
        elif position > len(line.flights[0].bundle):
            spaced_at = inf
        else:
            times = line.flights[0].sent_at, run.read_at or now, link.pace.slot_s
            spaced_at = link.bundles.follow_at(*times, link.routes[route].interval_s)
        return max(spaced_at, link.routes[route].next_send_at)

    def _send(self, run: Run, line: Line, offer: Offer, now: float) -> Step:
        route = self.link.route_of(line)
        if not line.fuse and not self.wallets.may_sign(line.wallet, len(line.flights)):
            return Wait()
        size = min(run.share, self.link.bundles.size) if line.bundled else 1
        refusal: Reason = Reason.QUEUED
        for count in range(min(size, len(offer.packs)), 0, -1):
            drafts = self.orders.turns(run, line, offer.packs[:count], route)
            if drafts is None:
                return Reason.PLANNING
            if (reason := self.orders.admit(drafts, now)) is None:
                break
            refusal = reason
        else:
            return refusal
        position = len(line.flights)
        bundle = tuple(draft.order for draft in drafts) if line.bundled else ()
        flights = [Flight(d.order, run.plan.generation, now, now, bundle=bundle) for d in drafts]
        for flight in flights:
            for fuse, _ in flight.order.transfers[:-1]:
                self.fuses.refilling(fuse, run.slot)
            self.results.expect(flight.order, (run, line, flight))
            line.add(flight)
        if flights[0].order.end_turn + self.link.depth in run.plan.turns:
            line.end_on_a_full_slot(self.link.pace.wallet.per_slot)
        run.rivals.offered(line.ladder.bid_microlamports)
        gap_s, copies = self._note_sent(run, line, flights, position, now)
        return Send(tuple(drafts), gap_s, copies, line.staged(run.slot))

    def _resend(self, run: Run, line: Line, position: int, flight: Flight, now: float) -> Step:
        if (until := self._not_before(run, line, position, now)) > now:
            return Wait(until)
        orders = flight.bundle or (flight.order,)
        flights = [f for f in line.flights if f is flight or f.order in flight.bundle]
        gap_s, copies = self._note_sent(run, line, flights, position, now)
        route = self.link.route_of(line)
        return Resend(orders, gap_s, route, copies, next_leader_only=line.staged(run.slot))

    def _note_sent(
        self, run: Run, line: Line, flights: list[Flight], position: int, now: float
    ) -> tuple[float, int]:
        """Returns the least gap since the last send, and the copies that go out at once."""
        queued = not line.bundled and self._queues(run, line, position, now)
        chasing = run.rivals.pipelining(run.slot)
        racing = chasing or run.rivals.outbidding
        copies = 1 if line.bundled else self.link.copies(queued=queued, racing=racing)
        # A queued turn's copies are spread, to outlast an outage. A chase hides which turns queue.
        at_once = 1 if queued and not chasing else copies
        gap_s = 0.0 if line.bundled else self._spacing_s(run, line, position, now)
        for flight in flights:
            if flight.state is State.THROTTLED:
                flight.first_sent_at = now
            flight.state, flight.sent_at, flight.queued = State.SENT, now, queued
            flight.window = window_of(max(run.slot + 1, line.opens_slot))
            flight.spare_copies = copies - at_once
        line.note_sent(now, gap_s)
        return gap_s, at_once
