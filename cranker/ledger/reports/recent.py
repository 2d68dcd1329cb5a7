"""The last day's profit and the last hour's alarming withdrawals, kept for `cranker status`."""

import sqlite3
from collections import Counter, deque
from collections.abc import Callable

from solders.pubkey import Pubkey

from cranker.ledger.journal import entries
from cranker.ledger.retention.rollup import DAY_S
from cranker.model.actions import Action, Book
from cranker.model.constants import HOUR_S, MINUTE_S
from cranker.model.events import Audited, Event
from cranker.model.status import Profit

# A rolled-up hour counts whole if it ends within the period, as it does in a report.
_PROFITS = f"""SELECT CAST(at / {MINUTE_S} AS INTEGER), total(reward - fee - tip) FROM (
    SELECT booked_at AS at, reward, fee, tip FROM bookings WHERE booked_at >= :since UNION ALL
    SELECT last_at, reward, fee, tip FROM hours WHERE hour >= :since / 3600 - 1) GROUP BY 1"""
_CALLS = f"""SELECT (start + seconds - 1) / {MINUTE_S}, total(cost) FROM calls
    WHERE start + seconds > :since GROUP BY 1"""
_WITHDRAWALS = """SELECT noticed_at, wallet, lamports, payee FROM transfers
    WHERE noticed_at >= ?
    AND noticed_at > coalesce((SELECT value FROM facts WHERE name = 'acknowledged_at'), 0)
    ORDER BY noticed_at"""


class RecentProfit:
    def __init__(self) -> None:
        self._profits: Counter[int] = Counter()
        self._call_costs: Counter[int] = Counter()

    def recover(self, db: sqlite3.Connection, now: float) -> None:
        """Take up what earlier processes booked. Call it before this one books anything."""
        for minutes, query in ((self._profits, _PROFITS), (self._call_costs, _CALLS)):
            for minute, lamports in db.execute(query, {"since": now - DAY_S}):
                minutes[minute] += int(lamports)

    def saw(self, fact: Event | Action) -> None:
        if isinstance(fact, Book):
            _add(self._profits, fact.booking.booked_at, fact.booking.profit_lamports)
        elif isinstance(fact, Audited):
            for booking in fact.adopted:
                _add(self._profits, booking.booked_at, booking.profit_lamports)
            for each in fact.corrections:
                _add(self._profits, each.before.booked_at, -each.before.profit_lamports)
                _add(self._profits, each.after.booked_at, each.after.profit_lamports)

    def called(self, cost_lamports: int, now: float) -> None:
        _add(self._call_costs, now, cost_lamports)

    def since(self, start: float) -> Profit:
        profit, calls = (
            sum(lamports for minute, lamports in minutes.items() if minute >= start // MINUTE_S)
            for minutes in (self._profits, self._call_costs)
        )
        return Profit(profit, profit - calls)


class RecentWithdrawals:
    """What left by no transaction of ours, for as long as the alert about it lasts."""

    def __init__(self) -> None:
        self._found: deque[tuple[float, Pubkey, int, tuple[Pubkey, ...]]] = deque()

    def recover(self, db: sqlite3.Connection, now: float) -> None:
        for at, wallet, lamports, payee in db.execute(_WITHDRAWALS, (now - HOUR_S,)):
            self._found.append(
                (at, Pubkey(wallet), int(lamports), (Pubkey(payee),) if payee else ())
            )

    def saw(self, fact: Event | Action, now: float) -> None:
        if isinstance(fact, Audited) and fact.withdrawn_lamports:
            self._forget(now)
            self._found.append((now, fact.wallet, fact.withdrawn_lamports, fact.payees))

    def acknowledge(self, now: float) -> Callable[[sqlite3.Connection], None]:
        """Forget them. Returns the write that keeps a restart from recalling them."""
        self._found.clear()
        return lambda db: entries.set_fact(db, "acknowledged_at", now)

    @property
    def payees(self) -> list[Pubkey]:
        return list(dict.fromkeys(payee for *_, payees in self._found for payee in payees))

    def by_wallet(self, now: float) -> Counter[Pubkey]:
        self._forget(now)
        totals: Counter[Pubkey] = Counter()
        for _, wallet, lamports, _ in self._found:
            totals[wallet] += lamports
        return totals

    def _forget(self, now: float) -> None:
        while self._found and self._found[0][0] < now - HOUR_S:
            self._found.popleft()


def _add(minutes: Counter[int], at: float, lamports: int) -> None:
    minute = int(at // MINUTE_S)
    if minute not in minutes:
        for old in [each for each in minutes if each < minute - DAY_S // MINUTE_S]:
            del minutes[old]
    minutes[minute] += lamports
