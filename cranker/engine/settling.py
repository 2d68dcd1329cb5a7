"""Settling the finished runs that the operator chose. It pays nothing, so it is done sparingly."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.curta import RunState
from cranker.engine.conditions import Conditions
from cranker.engine.fees import MAX_LOADED_BYTES, priority_fee_lamports
from cranker.engine.results import Results
from cranker.engine.run import Run
from cranker.model.actions import Draft, Resend, Send
from cranker.model.records import Order, Route, RunKey, Shape

# The runtime's own default for one instruction; `settle` only moves lamports.
_SHAPE = Shape(200_000, MAX_LOADED_BYTES)
_MAX_TRIES = 3
_RETRY_S = 120.0
_RESEND_S = 3.0


@dataclass(slots=True)
class _Debt:
    run: Run
    due_at: float
    tries: int = 0


class Settler:
    """One at a time, since a settle write-locks the model that every turn reads."""

    def __init__(self, conditions: Conditions, results: Results) -> None:
        self._conditions, self._results = conditions, results
        self._debts: dict[RunKey, _Debt] = {}
        self._current: _Debt | None = None
        self._chosen_slot = 0
        self._order: Order | None = None
        self._sent_at = 0.0

    def note(self, run: Run, now: float) -> bool:
        """Take note of a run's latest state, and say whether it is ours to settle."""
        policy, head = self._conditions.policy, run.head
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
        conditions = self._conditions
        if now < conditions.next_send_at:
            return None
        if self._order and self._order.nonce in self._results:
            if now - self._sent_at < _RESEND_S:
                return None
            self._sent_at, conditions.next_send_at = now, now + conditions.send_interval_s
            return Resend((self._order,), 0.0)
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
        conditions, run = self._conditions, debt.run
        fee = conditions.fees.current(_SHAPE, run.slot, now)
        if fee is None:
            return None
        price = conditions.floor.price_microlamports
        if conditions.policy.max_price_microlamports is not None:
            price = min(price, conditions.policy.max_price_microlamports)
        fee += priority_fee_lamports(price, _SHAPE.compute_limit)
        wallet = conditions.purse.richest_wallet
        debt.due_at = now + _RETRY_S
        if conditions.purse.spendable_lamports(wallet) < fee or conditions.purse.refusal(
            fee, sponsored=run.sponsored, now=now
        ):
            self._current = None
            return None
        debt.tries += 1
        self._order = Order(
            nonce=next(conditions.nonces),
            run=run.key,
            model=run.head.model,
            opener=run.head.opener,
            wallet=wallet,
            first_turn=run.head.turns,
            turn_count=0,
            price_microlamports=price,
            fee_lamports=fee,
            tip_lamports=0,
            reward_lamports=0,
            route=Route.PLAIN,
            sponsored=run.sponsored,
        )
        self._sent_at, conditions.next_send_at = now, now + conditions.send_interval_s
        conditions.purse.hold(self._order)
        self._results.expect(self._order, None)
        return Send((Draft(self._order, _SHAPE, ()),), 0.0)
