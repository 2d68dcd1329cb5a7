"""Turns events and actions into log lines, limits their rate, and writes the summary."""

from collections import Counter
from collections.abc import Hashable, Sequence

import structlog

from cranker.model.actions import (
    Action,
    Book,
    HaltChanged,
    RunChanged,
    RunSlowed,
    Sign,
    WalletChanged,
)
from cranker.model.constants import ADVISED_FUNDS
from cranker.model.events import (
    Audited,
    Event,
    Landing,
    LedgerChanged,
    RehearsalChanged,
    SendRefused,
    StatusesRead,
)
from cranker.model.reasons import MEANING, SLOWDOWN_MEANING, Reason
from cranker.model.records import NO_RUN, Booking, Outcome
from cranker.model.snapshot import Snapshot

log = structlog.get_logger()

LINES_PER_TOPIC = 10  # between two summaries; the summary counts those left out

# These pass by themselves, or are what the operator asked for.
_ROUTINE = frozenset(
    {
        Reason.PLANNING,
        Reason.OTHER_SHARD,
        Reason.UNSETTLED,
        Reason.PAUSED,
        Reason.STOPPING,
        Reason.STANDBY,
        Reason.CATCHING_UP,
    }
)


class Narrator:
    def __init__(self) -> None:
        self._lines: Counter[Hashable] = Counter()
        self._turns: Counter[Outcome] = Counter()
        self._profit_lamports = 0
        self._landings: Sequence[Landing] = ()  # of the last read, from which bookings are made

    def saw(self, fact: Event | Action) -> None:
        match fact:
            case StatusesRead(landings=landings):
                self._landings = landings
            case Book(booking):
                self._booked(booking)
            case Sign(drafts):
                for draft in drafts:
                    order = draft.order
                    log.debug(
                        "transaction_ordered",
                        run=str(order.run.address),
                        first_turn=order.first_turn,
                        turns=order.turn_count,
                        route=order.route.value,
                        price_microlamports=order.price_microlamports,
                    )
            case SendRefused(nonces, retry_in_s, throttled):
                log.debug(
                    "send_refused",
                    transactions=len(nonces),
                    retry_in_s=retry_in_s,
                    throttled=throttled,
                )
            case RunChanged():
                self._run_changed(fact)
            case RunSlowed():
                self._run_slowed(fact)
            case HaltChanged(reason):
                self._halt_changed(reason)
            case WalletChanged():
                self._wallet_changed(fact)
            case Audited():
                self._audited(fact)
            case RehearsalChanged(working=True):
                log.info("rehearsal_on")
            case RehearsalChanged(reason=problem):
                log.warning(
                    "rehearsal_off",
                    reason=problem,
                    meaning="turns are found by simulation, one at a time, which is slower",
                )
            case LedgerChanged(writable=True):
                log.info("ledger_writable")
            case LedgerChanged(reason=problem):
                meaning = "nothing is sent until the ledger can be written"
                log.error("ledger_unwritable", reason=problem, meaning=meaning)

    def scan_failed(self, reason: str) -> None:
        if self._may_say("scan", limit=1):
            log.error("scan_failed", reason=reason, meaning="no run is found until a scan works")

    def scan_recovered(self) -> None:
        if self._may_say("scan_recovered", limit=1):
            log.info("scan_recovered")

    def summarise(self, snapshot: Snapshot, why_unready: list[str]) -> None:
        """One line for the time since the last, which also renews each topic's allowance."""
        optional = {
            "runs_skipped": {r.value: n for r, n in snapshot.runs.items() if r and n},
            "not_ready": "; ".join(why_unready),
            "lines_left_out": self._lines["left_out"],
        }
        log.info(
            "summary",
            turns_won=self._turns[Outcome.WON],
            **{f"turns_{o.value}": n for o, n in self._turns.items() if o is not Outcome.WON},
            profit_lamports=self._profit_lamports,
            runs_turning=snapshot.runs.get(None, 0),
            balance_lamports=sum(w.balance_lamports for w in snapshot.wallets.values()),
            **{key: value for key, value in optional.items() if value},
        )
        self._lines.clear()
        self._turns.clear()
        self._profit_lamports = 0

    def _may_say(self, topic: Hashable, limit: int = LINES_PER_TOPIC) -> bool:
        self._lines[topic] += 1
        if self._lines[topic] > limit:
            self._lines["left_out"] += 1
            return False
        return True

    def _booked(self, booking: Booking) -> None:
        order = booking.signed.order
        self._turns[booking.outcome] += order.turn_count
        self._profit_lamports += booking.profit_lamports
        signature = str(booking.signed.signature)
        log.debug(
            "transaction_booked",
            signature=signature,
            run=str(order.run.address),
            first_turn=order.first_turn,
            turns=order.turn_count,
            outcome=booking.outcome.value,
            profit_lamports=booking.profit_lamports,
        )
        settled = booking.outcome is Outcome.WON and not order.turn_count and order.run != NO_RUN
        if settled and self._may_say("settled"):
            log.info("run_settled", run=str(order.run.address), signature=signature)
        if booking.outcome is Outcome.FAILED and order.turn_count and self._may_say("failed"):
            self._turn_failed(booking)
        if booking.outcome is Outcome.UNKNOWN and not order.fuse and self._may_say("unknown"):
            log.warning(
                "outcome_unknown",
                signature=signature,
                meaning="no node can say whether it landed, so the limits count it as lost",
            )

    def _turn_failed(self, booking: Booking) -> None:
        signed = booking.signed
        landing = next((each for each in self._landings if each.signed == signed), None)
        details = {"error": landing.error} if landing else {}
        if landing and landing.failed_transfer:
            details["meaning"] = "the turn ran, but its fuse then held too little to pay the wallet"
        log.info(
            "turn_failed",
            run=str(signed.order.run.address),
            turn=signed.order.first_turn,
            slot=booking.slot,
            signature=str(signed.signature),
            **details,
        )

    def _run_changed(self, change: RunChanged) -> None:
        reason = change.reason
        if not self._may_say(("run", reason)):
            return
        run = str(change.run.address)
        if reason is None or reason is Reason.NOT_RUNNING:
            log.info("run_ended" if reason else "run_turning", run=run)
            return
        say = log.debug if reason in _ROUTINE else log.info
        detail = {"detail": change.detail} if change.detail else {}
        say("run_skipped", run=run, reason=reason.value, meaning=MEANING[reason], **detail)

    def _run_slowed(self, change: RunSlowed) -> None:
        run, cause = str(change.run.address), change.cause
        if not self._may_say(("slowed", cause), limit=3):
            return
        if cause:
            log.info("run_slowed", run=run, reason=cause.value, meaning=SLOWDOWN_MEANING[cause])
        else:
            log.info("run_at_full_speed", run=run)

    def _halt_changed(self, reason: Reason | None) -> None:
        # A loss limit can bind and let go with every transaction in flight.
        if not self._may_say(("halt", reason), limit=3):
            return
        if reason is None:
            log.info("sending_resumed")
        else:
            say = log.info if reason in _ROUTINE else log.warning
            say("sending_halted", reason=reason.value, meaning=MEANING[reason])

    def _wallet_changed(self, change: WalletChanged) -> None:
        wallet, balance = change.wallet, change.balance_lamports
        if not self._may_say(wallet, limit=4):
            return
        if change.low:
            log.warning(
                "wallet_low",
                wallet=str(wallet),
                balance_lamports=balance,
                meaning=f"it cannot pay a fee, so it is left out; send it {ADVISED_FUNDS}",
            )
        else:
            log.info("wallet_funded", wallet=str(wallet), balance_lamports=balance)

    def _audited(self, audit: Audited) -> None:
        wallet = str(audit.wallet)
        for correction in audit.corrections:
            before, after = correction.before, correction.after
            change_lamports = after.profit_lamports - before.profit_lamports
            self._profit_lamports += change_lamports
            if self._may_say("correction"):
                log.warning(
                    "books_corrected",
                    signature=str(after.signed.signature),
                    was=before.outcome.value,
                    now=after.outcome.value,
                    change_lamports=change_lamports,
                )
        if audit.transferred_lamports:
            log.info("wallet_transfer", wallet=wallet, lamports=audit.transferred_lamports)
        if audit.withdrawn_lamports:
            log.warning(
                "wallet_withdrawal",
                wallet=wallet,
                lamports=audit.withdrawn_lamports,
                payees=list(map(str, audit.payees)),
                meaning="no record of sending it; unless you sent it, somebody else has the key",
            )
        if audit.unexplained_lamports:
            # Anyone can cause a rise, by sending more dust than the audit has calls for.
            (log.warning if audit.unexplained_lamports < 0 else log.info)(
                "balance_unexplained",
                wallet=wallet,
                lamports=audit.unexplained_lamports,
                meaning="no transaction that the node can show accounts for this change",
            )
