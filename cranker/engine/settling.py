"""Settling the finished runs that the operator chose. It pays nothing, so it is done sparingly."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.curta import RunState
from cranker.engine.floor import price_at
from cranker.engine.link import Link
from cranker.engine.orders import Orders
from cranker.engine.quotes import Fees
from cranker.engine.results import Results
from cranker.engine.run import Run
from cranker.model.actions import Resend, Send
from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.policy import Policy
from cranker.model.records import Order, Route, RunKey, Shape

# The runtime's own default for one instruction; `settle` only moves lamports.
_SHAPE = Shape(200_000, MAX_LOADED_BYTES)
_MAX_PRICE_MICROLAMPORTS = 25_000  # doubles its fee
_MAX_TRIES = 3
_RETRY_S = 120.0
_RESEND_S = 3.0


@dataclass(slots=True)
class _Debt:
    run: Run
    due_at: float
    tries: int = 0


class Settler:
    """Settles one run at a time, since a settle write-locks the model that every turn reads."""

    def __init__(
        self, policy: Policy, fees: Fees, link: Link, orders: Orders, results: Results
    ) -> None:
        self.policy, self._fees, self._link = policy, fees, link
        self._orders, self._results = orders, results
        self._debts: dict[RunKey, _Debt] = {}
        self._current: _Debt | None = None
        self._chosen_slot = 0
        self._order: Order | None = None
        self._sent_at = 0.0

    def note(self, run: Run, now: float) -> bool:
        """Take note of a run's latest state, and say whether it is ours to settle."""
        policy, head = self.policy, run.head
        owed = (
            head.state in (RunState.COMPLETE, RunState.CANCELLED)
            and not (head.settled or run.closed or policy.dry_run)
            and policy.settle.holds(head)
            and policy.shard.holds(run.key.address)
        )
        if owed:
            self._debts.setdefault(run.key, _Debt(run, now + policy.settle_grace_s))
        else:
            self._debts.pop(run.key, None)
        return owed

    @property
    def watched(self) -> set[Pubkey]:
        return {self._current.run.key.address} if self._current and not self._order else set()

    def step(self, now: float) -> Send | Resend | None:
        if now < self._link.routes[Route.PLAIN].next_send_at:
            return None
        if self._order and self._order.nonce in self._results:
            if now - self._sent_at < _RESEND_S:
                return None
            self._sent_at = now
            return Resend((self._order,), 0.0, Route.PLAIN)
        if self._order or (self._current and self._current.run.key not in self._debts):
            self._current = self._order = None
        if self._current is None:
            due = (d for d in self._debts.values() if d.due_at <= now and d.tries < _MAX_TRIES)
            self._current = next(due, None)
            self._chosen_slot = self._current.run.slot if self._current else 0
        # A fresh read first: somebody else may have settled it since the last scan.
        if self._current is None or self._current.run.slot <= self._chosen_slot:
            return None
        return self._send(self._current, now)

    def _send(self, debt: _Debt, now: float) -> Send | None:
        if self._fees.current(_SHAPE, debt.run.slot, now) is None:
            return None
        # The floor that turns meet, as far as a fee of its own size can buy it.
        rank = min(self._link.floor.needed_ranks, default=0)
        price = min(price_at(rank, MAX_COMPUTE_UNITS), _MAX_PRICE_MICROLAMPORTS)
        if self.policy.max_price_microlamports is not None:
            price = min(price, self.policy.max_price_microlamports)
        draft = self._orders.settle(debt.run, _SHAPE, price)
        debt.due_at = now + _RETRY_S
        if draft is None or self._orders.admit([draft], now):
            self._current = None
            return None
        debt.tries += 1
        self._order, self._sent_at = draft.order, now
        self._results.expect(draft.order)
        return Send((draft,), 0.0)
