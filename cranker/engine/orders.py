"""Committing money: the orders for turns, for funding fuses and for settling, within the limits."""

from collections.abc import Sequence
from itertools import count

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine.fuses import Fuses
from cranker.engine.line import Line
from cranker.engine.quotes import Fees
from cranker.engine.risk import Risk
from cranker.engine.run import Run
from cranker.engine.wallets import Wallets
from cranker.model.actions import Draft
from cranker.model.fees import MIN_TIP_LAMPORTS, priority_fee_lamports
from cranker.model.packing import Pack
from cranker.model.reasons import Reason
from cranker.model.records import NO_RUN, Order, Route, Shape

Transfers = Sequence[tuple[Pubkey, int]]

_FUNDING = Shape(2_000, 32 * 1024, turns=False)


class Orders:
    def __init__(
        self, fees: Fees, risk: Risk, wallets: Wallets, fuses: Fuses, first_nonce: int
    ) -> None:
        self._fees, self._risk, self._wallets, self._fuses = fees, risk, wallets, fuses
        self._nonces = count(first_nonce)

    def turns(
        self, run: Run, line: Line, packs: Sequence[Pack], route: Route
    ) -> list[Draft] | None:
        """One transaction, or the several of a bundle. None while a fee is being quoted."""
        assert run.plan.footprint
        ladder, sections = line.ladder, run.plan.footprint.sections
        price = 0 if line.bundled else line.price_microlamports  # in a bundle only the tip counts
        drafts = []
        for pack in packs:
            order = self._unpriced(run, line.wallet, price, route, pack)
            weights = tuple(tuple(sections[s] for s in (0, *turn.sections)) for turn in pack)
            draft = Draft(order, ladder.shape, weights)
            priced = self._with_transfers(draft, run, line) if line.fuse else self._priced(draft)
            if priced is None:
                return None
            drafts.append(priced)
        if line.bundled:
            # The block engine's auction is by tip for each requested unit.
            units = ladder.shape.compute_limit * len(packs)
            tip = max(MIN_TIP_LAMPORTS, priority_fee_lamports(ladder.bid_microlamports, units))
            drafts[-1] = replace(drafts[-1], order=replace(drafts[-1].order, tip_lamports=tip))
        return drafts

    def funding(self, run: Run, transfers: Transfers, price: int, route: Route) -> Draft | None:
        assert run.wallet
        order = self._unpriced(run, run.wallet, price, route)
        nobody = NO_RUN.address
        order = replace(order, run=NO_RUN, model=nobody, opener=nobody, first_turn=0)
        draft = Draft(replace(order, transfers=tuple(transfers)), _FUNDING, ())
        return self._priced(draft, len(transfers))

    def settle(self, run: Run, shape: Shape, price: int) -> Draft | None:
        order = self._unpriced(run, self._wallets.richest, price, Route.PLAIN)
        return self._priced(Draft(order, shape, ()))

    def admit(self, drafts: Sequence[Draft], now: float, spare_lamports: int = 0) -> Reason | None:
        """None if these may go, and leave `spare_lamports` in the limit and the wallet."""
        orders = [draft.order for draft in drafts]
        reason = self._risk.refusal(orders, now, spare_lamports)
        if (first := orders[0]).turn_count:
            self._risk.refused_lamports[first.sponsored] = first.cost_lamports if reason else 0
        if reason:
            return reason
        spent = sum(o.cost_lamports + sum(n for _, n in o.transfers) for o in orders if not o.fuse)
        if spent and self._wallets.spendable_lamports(first.wallet) < spent + spare_lamports:
            return Reason.WALLET_LOW
        self._risk.sent_at = now
        return None

    def _unpriced(
        self, run: Run, wallet: Pubkey, price: int, route: Route, pack: Pack = ()
    ) -> Order:
        return Order(
            *(next(self._nonces), run.key, run.head.model, run.head.opener, wallet),
            first_turn=pack[0].index if pack else run.head.turns,
            turn_count=len(pack),
            price_microlamports=price,
            fee_lamports=0,
            tip_lamports=0,
            reward_lamports=run.head.turn_reward * len(pack),
            route=route,
            sponsored=run.sponsored,
        )

    def _priced(self, draft: Draft, transfers: int = 0) -> Draft | None:
        shape = replace(draft.shape, transfers=transfers)
        if (fee := self._fees.last(shape)) is None:
            return None
        fee += priority_fee_lamports(draft.order.price_microlamports, shape.compute_limit)
        return Draft(replace(draft.order, fee_lamports=fee), shape, draft.weights)

    def _with_transfers(self, draft: Draft, run: Run, line: Line) -> Draft | None:
        """The profit first brings its own fuse to the right float, then one other, then is paid."""
        assert line.fuse
        fuses, reward = self._fuses, draft.order.reward_lamports
        held = fuses.float_lamports(line.fuse)
        least, target = line.ladder.float_lamports(1), line.ladder.float_lamports(run.failures)
        own = max(least, min(target, held + line.keeping_lamports))
        if line.ends_within(len(line.flights)) or not run.plan.rehearsed:
            own = target  # a rival may get in
        elif line.backlogged and run.rivals.last_slot < run.slot:
            own = least  # no turn will be stale, and a gap would cost it all
        kept = own - held - line.keeping_lamports

        short = fuses.short(line.wallet, target - line.ladder.slack_lamports, run.slot)
        # A new fuse needs its rent, which is more than a turn pays.
        refilled = [fuse for fuse in short[:1] if fuse.lamports >= fuses.rent_lamports]
        priced = self._priced(draft, 1 + len(refilled))
        if not priced or priced.order.fee_lamports > min(held, reward - max(0, kept) - 1):
            refilled, priced = [], self._priced(draft, 1)
        if priced is None:
            return None
        left = max(0, reward - priced.order.fee_lamports - kept)
        refills = [(f.address, min(left, target - fuses.float_lamports(f))) for f in refilled]
        paid = line.wallet, left - sum(lamports for _, lamports in refills)
        order = replace(priced.order, fuse=line.fuse.address, transfers=(*refills, paid))
        return Draft(order, priced.shape, priced.weights)
