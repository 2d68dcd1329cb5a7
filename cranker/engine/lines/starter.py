"""Starting a line: its first slot, the height of its ladder, and its fuse."""

from math import ceil

from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.lines.bidding import appraise
from cranker.engine.lines.bundle import Bundle
from cranker.engine.lines.course import Course, Handover
from cranker.engine.lines.errands import Errands
from cranker.engine.lines.line import Line
from cranker.engine.money.funding import Need, ready_fuses, replenish
from cranker.engine.money.purse import Purse
from cranker.engine.prices.floor import Floor
from cranker.engine.prices.ladder import Bid, Ladder, best_rungs, ladder_for
from cranker.engine.runs.backoffs import Backoffs
from cranker.engine.windows.copies import Stakes
from cranker.engine.windows.leaders import Leaders
from cranker.engine.windows.rule import window_of
from cranker.model import packing
from cranker.model.actions import Draft
from cranker.model.constants import MAX_BUNDLE_TRANSACTIONS, WINDOW_SLOTS
from cranker.model.leaders import Window
from cranker.model.reasons import Reason
from cranker.model.records import Route


class Starter:
    def __init__(
        self, leaders: Leaders, purse: Purse, floor: Floor, backoffs: Backoffs, errands: Errands
    ) -> None:
        self._leaders, self._purse, self._floor = leaders, purse, floor
        self._backoffs, self._errands = backoffs, errands

    def appraise(self, course: Course, turn: int) -> Bid | Reason:
        """What a line from this turn would bid."""
        return appraise(course, turn, self._purse, self._floor.shares)

    def from_head(self, course: Course, bid: Bid, now: float) -> Reason | None:
        """Open the run's line, or say why not. With neither, it waits for a fuse."""
        run = course.run
        if course.bundled:
            ladder = ladder_for(bid, min(len(course.packs), self._bundle_size(course, bid)))
            return self._open(course, Bundle, ladder, run.head.turns, run.slot + 1, 1, now)
        turn, opens_slot = run.head.turns, self._leaders.first_useful_slot(now)
        if taken_turns := run.turns_spoken_for(self._per_slot(course, bid)):
            # A turn too far fails the whole line, and one too near only its own fee.
            slots = max(1, self._leaders.clock.slot_at(now) - run.slot)
            turn, opens_slot = turn + slots * taken_turns - tuning.SPARE_FAILURES, run.slot + 1
            run.rivals.filled_slots()
        rungs = self._rungs(course, bid, turn, opens_slot, now)
        ladder = ladder_for(bid, rungs)
        return self._open(
            course, Line, ladder, turn, opens_slot, self.failures(course, ladder, now), now
        )

    def succeed(self, course: Course, at: Handover, now: float) -> None:
        """Stage the next line. No rival can get in before it, so it allows for one failure."""
        if isinstance(bid := self.appraise(course, at.turn), Bid) and course.line:
            rungs = self._rungs(course, bid, at.turn, at.slot, now)
            # The next leader may hold what was cut from the old line, which must not come first.
            if (cut := course.line.cut_microlamports) is not None:
                above = cut - bid.price_microlamports
                rungs = max(rungs, 2 + above // bid.terms.rung_microlamports)
            self._open(course, Line, ladder_for(bid, rungs), at.turn, at.slot, 1, now)

    def keep_spares(self, course: Course, now: float) -> None:
        """So that neither a gap nor the ladder's end has to wait for funding."""
        run, bid, line = course.run, course.bid, course.line
        if not (line and line.fuse and isinstance(bid, Bid)):
            return
        if not run.plan.ends_at(line.next_turn):
            ladder = ladder_for(bid, line.ladder.rungs)
            for failures in dict.fromkeys((1, self.failures(course, ladder, now))):
                need = self._need(course, line.wallet, ladder, failures, now)
                if len(ready_fuses(self._purse, need, course.run.slot)) < tuning.SPARE_FUSES:
                    self._replenish(course, bid, need, now)

    def failures(self, course: Course, ladder: Ladder, now: float) -> int:
        """Those that rivals call for, as far as the run's own stake and the limit allow."""
        run, fee = course.run, ladder.top_fee_lamports
        room_fees = self._purse.float_room_lamports(sponsored=run.sponsored, now=now) // fee
        wanted = 1 if course.one_at_a_time else min(run.rivals.failures(run.slot), room_fees)
        stake_lamports = self._backoffs.room_lamports(run.key, fee, run.racing_fees(room_fees))
        return max(1, min(wanted, stake_lamports // fee))

    def stakes(self, course: Course, bid: Bid, window: Window, route: Route) -> Stakes:
        outlets, calls_lamports = self._leaders.outlets, self._purse.policy.call_lamports
        return Stakes(
            bid.worth_lamports * course.pack_turns,
            bid.terms.fee_at(bid.price_microlamports),
            max(tuning.LEAST_SEND_LAMPORTS, outlets.calls_per_send(route) * calls_lamports),
            self._per_slot(course, bid),
            self._leaders.sends_per_slot(route, window),
            course.run.rivals.outbidding,
            course.run.rivals.turns_per_slot * course.run.raced,
        )

    def _per_slot(self, course: Course, bid: Bid) -> int:
        """The transactions of this run that a slot takes."""
        spare_units = self._leaders.capacity.proven_units - bid.terms.shape.compute_limit
        return 1 + max(0, spare_units) // max([1, *map(packing.units_of, course.packs[:3])])

    def _bundle_size(self, course: Course, bid: Bid) -> int:
        most = MAX_BUNDLE_TRANSACTIONS if self._purse.policy.fuses else 1
        return min(most, self._per_slot(course, bid))

    def _rungs(self, course: Course, bid: Bid, turn: int, opens_slot: int, now: float) -> int:
        if course.one_at_a_time:
            return 1
        lead = self._leaders.lead(opens_slot)
        stakes = self.stakes(course, bid, lead.window, lead.routes[0])
        per_slot = min(stakes.per_slot, stakes.sends_per_slot)
        direct = lead.routes == (Route.DIRECT,)
        restart_slots = tuning.STAGED_RESTART_SLOTS if direct else tuning.RPC_RESTART_SLOTS
        restart_slots += tuning.RIVAL_RESTART_SLOTS * course.run.rivals.outbidding
        rungs = best_rungs(bid, restart_slots * per_slot * course.pack_turns)
        if not bid.terms.shape.transfers:
            free_lamports = self._purse.risk.free_lamports(sponsored=course.run.sponsored, now=now)
            kept_lamports = tuning.KEEPING_LINES * stakes.margin_lamports
            rungs = max(1, min(rungs, free_lamports // kept_lamports))
        elif direct:  # to the nearest boundary, and a little more for small turns
            end_slot = window_of(opens_slot + round(rungs / per_slot) + WINDOW_SLOTS // 2)
            rungs = max(1, ceil(per_slot * (end_slot - opens_slot + 0.5)))
        return min(rungs, max(1, len(course.packs_from(turn)))) if course.run.plan.end else rungs

    def _need(
        self, course: Course, wallet: Pubkey, ladder: Ladder, failures: int, now: float
    ) -> Need:
        fee, room = (
            ladder.top_fee_lamports,
            self._purse.float_room_lamports(sponsored=course.run.sponsored, now=now),
        )
        target = min(ladder.float_lamports(failures), max(room, 2 * fee))
        return Need(
            wallet,
            least_lamports=max(fee, target * 2 // 3),
            target_lamports=target,
            most_lamports=target + max(fee, min(room, tuning.SURPLUS_FEES * fee)),
            sponsored=course.run.sponsored,
            price_microlamports=ladder.bid.ceiling_microlamports,
        )

    def _open(
        self,
        course: Course,
        kind: type[Line],
        ladder: Ladder,
        turn: int,
        opens_slot: int,
        failures: int,
        now: float,
    ) -> Reason | None:
        assert course.wallet
        purse, fuse, floats = self._purse, None, (0, 0)
        if purse.policy.fuses:
            need = self._need(course, course.wallet, ladder, failures, now)
            if ready := ready_fuses(purse, need, course.run.slot):
                fuse = ready[0]
                floats = purse.fuses.float_lamports(fuse), need.target_lamports
            else:
                reason = self._replenish(course, ladder.bid, need, now)
                shared = purse.fuses.shared(course.wallet) if ladder.is_lone else []
                fuse = next((f for f in shared if need.is_met(purse.fuses.float_lamports(f))), None)
                if fuse is None:
                    return reason
                floats = need.target_lamports, need.target_lamports  # its first line sees to that
        elif not purse.may_sign(course.wallet, now):
            return None
        course.open(kind(course.wallet, fuse, ladder, turn, opens_slot, floats))
        course.foresee(self._leaders.capacity.account_units)
        course.run.rivals.offered(ladder.bid.price_microlamports)
        return None

    def _replenish(self, course: Course, bid: Bid, need: Need, now: float) -> Reason | None:
        if not self._errands.is_free(need.wallet, now):
            return None
        move = replenish(self._purse, need, self._errands.way(now), course.run.slot, now)
        if isinstance(move, Draft):
            self._errands.start(move, bid)
            return None
        return move
