"""The transactions that turn no run: funding, collecting and settling.

No fuse bounds what they cost, so a wallet has one out at a time, sent until it is confirmed.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from math import inf

from msgspec import Struct
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.money.funding import Need, Way, collect
from cranker.engine.money.purse import Purse
from cranker.engine.prices.ladder import Bid
from cranker.engine.prices.ranks import price_at
from cranker.engine.runs.backoffs import rest_s
from cranker.engine.runs.settling import Settler
from cranker.engine.windows.leaders import Leaders
from cranker.model.actions import Action, Draft, Sign
from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.fees import MIN_TIP_LAMPORTS, priority_fee_lamports
from cranker.model.reasons import Reason
from cranker.model.records import Order, Route, Shape

# The runtime's own default for one instruction; `settle` only moves lamports.
_SETTLE = Shape(200_000, MAX_LOADED_BYTES)


class _Errand(Struct, frozen=True):
    order: Order
    bid: Bid | None  # of the run that waits for it
    due_at: float = inf
    sends: int = 0


class Errands:
    def __init__(self, leaders: Leaders, purse: Purse, actions: list[Action]) -> None:
        self._leaders, self._purse, self._actions = leaders, purse, actions
        self._errands: dict[int, _Errand] = {}  # by nonce
        self._tips = True  # unless the last could not be signed: a tip needs the block engine
        self._failures = Counter[Pubkey]()  # in a row, by wallet
        self._rest_until: dict[Pubkey, float] = {}

    def is_free(self, wallet: Pubkey, now: float) -> bool:
        return now >= self._rest_until.get(wallet, -inf) and self._purse.may_sign(wallet, now)

    def way(self, now: float) -> Way:
        tipped = self._leaders.outlets.usable(Route.BUNDLE) and self._tips
        return Way(self._leaders.leads(now)[0].routes[0], MIN_TIP_LAMPORTS * tipped)

    def start(self, draft: Draft, bid: Bid | None = None) -> None:
        self._errands[draft.order.nonce] = _Errand(draft.order, bid)
        self._actions.append(Sign((draft,)))

    def journalled(self, nonces: Collection[int]) -> None:
        for nonce in self._errands.keys() & nonces:
            self._errands[nonce] = replace(self._errands[nonce], due_at=-inf)

    def ended(self, nonce: int, now: float, *, failed: bool = False) -> None:
        if errand := self._errands.pop(nonce, None):
            wallet = errand.order.wallet
            # The tip itself may be what failed, as when its account is short of rent.
            self._tips = errand.due_at < inf and not (failed and errand.order.tip_lamports)
            self._failures[wallet] = self._failures[wallet] + 1 if failed else 0
            rest = rest_s(Reason.BACKED_OFF, self._failures[wallet])
            self._rest_until[wallet] = now + max(rest, self._leaders.clock.slot_s)

    @property
    def payees(self) -> Iterator[Pubkey]:
        return (to for errand in self._errands.values() for to, _ in errand.order.transfers)

    @property
    def overdue(self) -> list[Bid]:
        """The bids that wait for funding which has had the time to land."""
        return [e.bid for e in self._errands.values() if e.bid and e.sends > 1]

    def send(self, now: float) -> float:
        """By every route that has room. Returns when more is due."""
        leaders, wake_at = self._leaders, inf
        for nonce, errand in self._errands.items():
            if errand.due_at <= now:
                leads = leaders.leads(now)
                ways = [(Route.DIRECT, lead.window) for lead in leads if lead.window.connection]
                for route in (Route.PLAIN, Route.BUNDLE)[: 1 + bool(errand.order.tip_lamports)]:
                    if leaders.outlets.room(route, leads[0].window, now):
                        ways.append((route, leads[0].window))
                for route, window in ways:
                    leaders.deliver([errand.order], route, window, now)
                sends = errand.sends + bool(ways)
                wait_s = min(tuning.ERRAND_RESEND_S, (sends + 0.5) * leaders.clock.slot_s)
                due_at = (
                    now + wait_s if ways else leaders.outlets.free_at(Route.PLAIN, leads[0].window)
                )
                errand = self._errands[nonce] = replace(errand, due_at=due_at, sends=sends)
            wake_at = min(wake_at, errand.due_at)
        return wake_at

    def collect_surplus(self, floor_rank: int, slot: int, now: float) -> None:
        """What a fuse kept, or was given, belongs in the wallet."""
        purse, fee = self._purse, self._purse.base_fee_lamports
        for wallet in purse.wallets.usable:
            for fuse in purse.fuses.idle(wallet, slot):
                large = purse.fuses.float_lamports(fuse) > tuning.COLLECTED_FEES * fee
                if large and self.is_free(wallet, now):
                    need = Need(wallet, 0, 2 * fee - 1, 0, False, self._price(floor_rank))
                    if isinstance(move := collect(purse, need, fuse, self.way(now), now), Draft):
                        self.start(move)

    def settle(self, settler: Settler, floor_rank: int, now: float) -> None:
        purse, wallet = self._purse, self._purse.wallets.richest
        if not ((run := settler.due(now)) and self.is_free(wallet, now)):
            return
        if (fee := purse.fees.last(_SETTLE)) is None:
            return
        price = self._price(floor_rank)
        order = Order(
            *(0, run.key, run.head.model, run.head.opener, wallet),
            first_turn=run.head.turns,
            turn_count=0,
            price_microlamports=price,
            fee_lamports=fee + priority_fee_lamports(price, _SETTLE.compute_limit),
            tip_lamports=0,
            reward_lamports=0,
            route=self.way(now).route,
            sponsored=run.sponsored,
        )
        committed = purse.commit(order, now)
        settler.postpone(run, now, tried=isinstance(committed, Order))
        if isinstance(committed, Order):
            self.start(Draft(committed, _SETTLE, ()))

    def _price(self, floor_rank: int) -> int:
        """The floor that turns meet, as far as a fee of an errand's own size can buy it."""
        price = min(price_at(floor_rank, MAX_COMPUTE_UNITS), tuning.SETTLE_PRICE_MICROLAMPORTS)
        cap = self._purse.policy.max_price_microlamports
        return price if cap is None else min(price, cap)
