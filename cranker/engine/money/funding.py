"""Choosing a fuse for a line, and the moves between a wallet and its fuses that keep some ready."""

from collections.abc import Sequence

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.engine import tuning
from cranker.engine.money.purse import Purse
from cranker.model.actions import Draft
from cranker.model.fees import priority_fee_lamports
from cranker.model.reasons import Reason
from cranker.model.records import NO_RUN, Order, Route, Shape

_MOVE_UNITS, _MOVE_BYTES = 2_000, 32 * 1024


class Need(Struct, frozen=True):
    """The float that a line wants in its fuse."""

    wallet: Pubkey
    least_lamports: int
    target_lamports: int
    most_lamports: int
    sponsored: bool
    price_microlamports: int  # for a move, which is so small that any price costs next to nothing

    def is_met(self, float_lamports: int) -> bool:
        return self.least_lamports <= float_lamports <= self.most_lamports


class Way(Struct, frozen=True):
    route: Route
    tip_lamports: int  # so that it can also go as a bundle


def ready_fuses(purse: Purse, need: Need, slot: int) -> list[Pubkey]:
    """The best first: a clean one, with no more at stake than is wanted."""
    fuses = purse.fuses
    floats = {fuse: fuses.float_lamports(fuse) for fuse in fuses.idle(need.wallet, slot)}
    ready = [f for f, n in floats.items() if need.is_met(n)]
    return sorted(
        ready, key=lambda f: (not fuses.is_clean(f), floats[f] // need.target_lamports > 1)
    )


def replenish(purse: Purse, need: Need, way: Way, slot: int, now: float) -> Draft | Reason:
    """The move that makes more fuses ready, or why there is none."""
    fuses = purse.fuses
    idle = fuses.idle(need.wallet, slot)
    short = [fuse for fuse in idle if fuses.float_lamports(fuse) < need.least_lamports]
    # Those that already hold their rent go first, unless something they signed may yet land.
    clean = sorted(filter(fuses.is_clean, short), key=lambda f: fuses.shortfall_lamports(f, 0))
    transfers = [(f, fuses.shortfall_lamports(f, need.target_lamports)) for f in clean or short]
    refusal = Reason.NO_FUSE
    for count in range(min(len(transfers), tuning.FUNDED_AT_ONCE), 0, -1):
        funding = _move(purse, need, None, transfers[:count], way, now)
        if isinstance(funding, Draft):
            return funding
        refusal = funding
    if overfull := [fuse for fuse in idle if fuses.float_lamports(fuse) > need.most_lamports]:
        return collect(purse, need, overfull[0], way, now)
    return refusal


def collect(purse: Purse, need: Need, fuse: Pubkey, way: Way, now: float) -> Draft | Reason:
    """A fuse hands its surplus to the wallet."""
    if (fee := _fee_lamports(purse, need, _shape(1, way))) is None:
        return Reason.PLANNING
    surplus = max(
        0, purse.fuses.float_lamports(fuse) - fee - way.tip_lamports - need.target_lamports
    )
    return _move(purse, need, fuse, [(need.wallet, surplus)], way, now)


def _fee_lamports(purse: Purse, need: Need, shape: Shape) -> int | None:
    fee = purse.fees.last(shape)
    return (
        None if fee is None else fee + priority_fee_lamports(need.price_microlamports, _MOVE_UNITS)
    )


def _shape(transfers: int, way: Way, *, creates: bool = False) -> Shape:
    transfers += bool(way.tip_lamports)
    return Shape(_MOVE_UNITS, _MOVE_BYTES, transfers, turns=False, creates=creates)


def _move(
    purse: Purse,
    need: Need,
    fuse: Pubkey | None,
    transfers: Sequence[tuple[Pubkey, int]],
    way: Way,
    now: float,
) -> Draft | Reason:
    # Rent that another daemon with this key has just paid would, if paid again, be a float. Both
    # fill the empty fuses in one order, so it is enough that the first is still empty.
    empty = (to for to, _ in transfers if not fuse and to not in purse.fuses.of(need.wallet))
    new_fuse = next(empty, None)
    shape = _shape(len(transfers), way, creates=new_fuse is not None)
    if (fee := _fee_lamports(purse, need, shape)) is None:
        return Reason.PLANNING
    # So that this does not leave the wallet low.
    kept_lamports = 2 * tuning.LOW_WALLET_FEES * purse.base_fee_lamports
    moved_lamports = sum(lamports for _, lamports in transfers)
    if not fuse and purse.wallets.spendable_lamports(need.wallet) < moved_lamports + kept_lamports:
        return Reason.WALLET_LOW
    order = Order(
        *(0, NO_RUN, NO_RUN.address, NO_RUN.address, need.wallet),
        first_turn=0,
        turn_count=0,
        price_microlamports=need.price_microlamports,
        fee_lamports=fee,
        tip_lamports=way.tip_lamports,
        reward_lamports=0,
        route=way.route,
        sponsored=need.sponsored,
        fuse=fuse,
        transfers=tuple(transfers),
    )
    # Funding is of no use unless the limit then has room for a line.
    committed = purse.commit(order, now, 0 if fuse else need.target_lamports)
    return Draft(committed, shape, (), new_fuse) if isinstance(committed, Order) else committed
