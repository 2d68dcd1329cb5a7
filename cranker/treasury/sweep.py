"""Returns all that the fuses hold to their wallets, and books what that costs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.chain.accounts import payer_fault
from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.retries import with_retries
from cranker.model.events import Audited
from cranker.model.records import Booking, Outcome, Signed
from cranker.rpc.fate import Life, outlived
from cranker.sending.lookups import Lookups
from cranker.treasury.offline import OfflineSession
from cranker.treasury.transfer_sender import until
from cranker.treasury.transfers import (
    FUSES_PER_SWEEP,
    TreasuryError,
    transfer_message,
    transfer_order,
)

_ROUNDS = 3  # a sweep can expire, and a gift can arrive behind it


@dataclass(frozen=True, slots=True)
class Swept:
    wallet: Pubkey
    returned_lamports: int
    fee_lamports: int
    balance_lamports: int
    stuck: dict[Pubkey, str]  # why each of these fuses cannot be emptied


async def sweep(session: OfflineSession, waiting: Callable[[], object]) -> list[Swept]:
    """On return each fuse is stuck or was read as empty; nothing signed earlier can fill one."""
    _refuse_shared_fuses(session)
    waiting()
    await _outwait_earlier_signatures(session)
    sent: list[Booking] = []
    for rounds_left in range(_ROUNDS, -1, -1):
        await session.audit()
        _refuse_shared_fuses(session)
        faults = await _faults(session)
        balances = (each for audit in session.audits.values() for each in audit.fuses.items())
        if not (held := sum(lamports for fuse, lamports in balances if fuse not in faults)):
            break
        if not rounds_left:
            raise TreasuryError(f"the fuses still hold {held:,} lamports; sweep again")
        sent += await _sweep_once(session, faults)
    corrected = [session.bookings[booking.signed.order.nonce] for booking in sent]
    return [_total(session.audits[key.pubkey()], corrected, faults) for key in session.wallets]


async def _faults(session: OfflineSession) -> dict[Pubkey, str]:
    """Of the wallets and fuses from which nothing can be sent."""
    addresses = [each for audit in session.audits.values() for each in (audit.wallet, *audit.fuses)]
    read = await with_retries(
        lambda: session.node.accounts(addresses, length=0, min_slot=session.slot)
    )
    faults = zip(addresses, map(payer_fault, read.value), strict=True)
    return {address: fault for address, fault in faults if fault}


def _refuse_shared_fuses(session: OfflineSession) -> None:
    for audit in session.audits.values():
        if audit.fuses_shared:
            raise TreasuryError(
                f"a cranker with another state folder is using the fuses of {audit.wallet}; "
                "stop it, then sweep again"
            )


async def _outwait_earlier_signatures(session: OfflineSession) -> None:
    """The journal may not be the one that holds them, so none is taken to have expired."""
    recent = await with_retries(session.node.latest_blockhash)
    life, lookups = Life(recent.slot, recent.last_valid_height), Lookups(session.node)

    async def expired() -> bool:
        tip = await with_retries(lookups.tip)
        session.slot = max(session.slot, tip.slot)
        return outlived(life, tip) and not session.transfer_sender.unsettled

    await until(expired)


async def _sweep_once(session: OfflineSession, faults: Mapping[Pubkey, str]) -> list[Booking]:
    """A wallet that cannot pay is named once the others have been swept."""
    affordable, refusals = [], []
    for wallet in session.wallets:
        audit = session.audits[wallet.pubkey()]
        fuses = [key for key in fuse_keys(wallet) if audit.fuses[key.pubkey()]]
        fuses = [key for key in fuses if key.pubkey() not in faults]
        wires = [
            await _transaction(session, wallet, fuses[at : at + FUSES_PER_SWEEP])
            for at in range(0, len(fuses), FUSES_PER_SWEEP)
        ]
        fees = sum(signed.order.fee_lamports for signed, _ in wires)
        if wires and audit.wallet in faults:
            refusals.append(f"{audit.wallet} {faults[audit.wallet]}; its fuses were left alone")
        elif wires and (lacking := session.rent_lamports + fees - audit.balance_lamports) > 0:
            refusals.append(
                f"{audit.wallet} cannot pay for sweeping the {sum(audit.fuses.values()):,} "
                f"lamports in its fuses; send it {lacking:,} lamports, then sweep again"
            )
        else:
            affordable += wires
    await session.ledger.journal([signed for signed, _ in affordable])
    bookings = await session.transfer_sender.send(affordable)
    if refusals:
        raise TreasuryError("; ".join(refusals))
    return bookings


async def _transaction(
    session: OfflineSession, wallet: Keypair, fuses: Sequence[Keypair]
) -> tuple[Signed, bytes]:
    audit = session.audits[wallet.pubkey()]
    moves = [(key.pubkey(), audit.wallet, audit.fuses[key.pubkey()]) for key in fuses]
    recent = await with_retries(session.node.latest_blockhash)
    message = transfer_message(audit.wallet, moves, recent.hash)
    order = replace(
        transfer_order(audit.wallet, await with_retries(lambda: session.node.fee_for(message))),
        transfers=tuple((fuse, -lamports) for fuse, _, lamports in moves),
    )
    transaction = Transaction([wallet, *fuses], message, recent.hash)
    signature, now = transaction.signatures[0], session.ledger.clock()
    return Signed(order, signature, recent.slot, recent.last_valid_height, now), bytes(transaction)


def _total(audit: Audited, bookings: Sequence[Booking], faults: Mapping[Pubkey, str]) -> Swept:
    own = [booking for booking in bookings if booking.signed.order.wallet == audit.wallet]
    landed = [booking.signed.order for booking in own if booking.outcome is Outcome.WON]
    returned = -sum(lamports for order in landed for _, lamports in order.transfers)
    stuck = {fuse: faults[fuse] for fuse in audit.fuses if fuse in faults}
    fees = sum(booking.fee_lamports for booking in own)
    return Swept(audit.wallet, returned, fees, audit.balance_lamports, stuck)
