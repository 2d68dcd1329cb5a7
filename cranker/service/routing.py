"""Hands each of the engine's actions to the part that performs it, and each fact to its readers."""

from typing import TYPE_CHECKING, assert_never

from cranker.model import actions
from cranker.model.events import Audited, Event, HeadsRead
from cranker.model.records import NO_RUN, Outcome

if TYPE_CHECKING:
    from cranker.service.parts import Parts


def act(parts: "Parts", action: actions.Action) -> None:
    match action:
        case actions.Sign():
            parts.sender.sign(action)
        case actions.Deliver():
            parts.sender.deliver(action)
        case actions.DoubtLeader(first_slot):
            parts.direct.doubt(first_slot)
        case actions.Book(booking):
            parts.ledger.book(booking)
            parts.standby.booked(booking)
        case actions.Remember(backoff):
            parts.ledger.remember(backoff)
        case actions.Watch(addresses, payers):
            parts.tracker.watch(addresses, payers)
            parts.quoter.busy = bool(addresses)
            parts.scanner.watching(bool(addresses))
            parts.leaders.watch(bool(addresses))
        case actions.WantPlan():
            parts.planner.want(action)
        case actions.DropPlan(run):
            parts.planner.drop(run)
        case actions.QuoteFee(shape):
            parts.quoter.quote(shape)
        case actions.SampleWinners(run):
            parts.market.sample_winners(run)
        case actions.SampleFloor(slot):
            parts.market.sample_floor(slot)
        case actions.WantAudit():
            parts.reconciler.hurry()
        case (
            actions.RunChanged()
            | actions.RunSlowed()
            | actions.WindowClosed()
            | actions.HaltChanged()
            | actions.WalletChanged()
        ):
            pass  # for telemetry alone
        case _:
            assert_never(action)


def observe(parts: "Parts", fact: Event | actions.Action) -> None:
    if isinstance(fact, actions.WalletChanged) and fact.wallet in parts.payers.faults:
        return  # it is not low, and sending it money would lose that too
    if isinstance(fact, HeadsRead):  # so that the slot is known with no websocket too
        parts.leaders.slot_read(fact.slot)
        parts.sender.report_routes()
    if isinstance(fact, actions.Book) and fact.booking.outcome is Outcome.WON:
        order = fact.booking.signed.order
        parts.budget.won(order.turn_count or int(order.run != NO_RUN))  # a settle was asked for
    elif isinstance(fact, Audited) and not parts.standby.standing_by:
        parts.budget.won(len(fact.adopted))  # only our keys can add to these
    parts.telemetry.saw(fact)
    parts.profit.saw(fact)
    parts.activity.saw(fact)
    parts.withdrawals.saw(fact, parts.driver.now())
    parts.rivalry.saw(fact, parts.driver.now())
    parts.payouts.saw(fact)
    parts.fee_check.saw(fact)
    for observer in parts.observers:
        observer(fact)
