"""A withdrawal that was asked for, kept in a file until its end has been told to the operator.

The ledger cannot serve for this: a daemon books a withdrawal whether or not anyone has been told.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.errors import ChainError
from cranker.chain.replies import Account
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.ledger.errors import FolderInUse
from cranker.ledger.journal import withdrawals
from cranker.ledger.journal.withdrawals import Unbooked
from cranker.model.records import Outcome
from cranker.rpc.fate import LIFE_BLOCKS, Fate, Life, absent_by, by_balances, outlived
from cranker.sending.lookups import Lookups
from cranker.settings import Settings
from cranker.treasury.offline import offline_session
from cranker.treasury.transfer_sender import until
from cranker.treasury.transfers import TreasuryError
from cranker.treasury.withdrawals import Slip

NOT_FOUND = {Outcome.EXPIRED: Fate.EXPIRED, Outcome.UNKNOWN: Fate.UNKNOWN}


@dataclass(frozen=True, slots=True)
class Pending:
    slip: Slip
    wallet_lamports: int  # before it was signed
    payee_lamports: int

    def moved(self, wallet_lamports: int, payee_lamports: int) -> bool | None:
        """Either balance may change for other reasons, so only an exact amount tells."""
        fall, rise = self.wallet_lamports - wallet_lamports, payee_lamports - self.payee_lamports
        lamports = self.slip.lamports
        if fall == lamports + self.slip.fee_lamports or (rise == lamports and 2 * fall > lamports):
            return True
        return None if fall or rise >= lamports else False

    async def moved_in_its_life(self, node: Node) -> bool | None:
        """Ask only once that is over."""
        slip = self.slip
        addresses = [Pubkey.from_string(slip.wallet), slip.payee_address]

        async def read() -> list[Account | None]:
            slot = max(slip.blockhash_slot + LIFE_BLOCKS + 1, (await node.latest_blockhash()).slot)
            found = await node.accounts(addresses, length=0, commitment="confirmed", min_slot=slot)
            return found.value

        return self.moved(*(each.lamports if each else 0 for each in await with_retries(read)))

    async def landed(self, node: Node, outcome: Outcome, path: Path) -> bool:
        """Whether it paid, given how it was booked. Raises if that is not known."""
        if outcome not in NOT_FOUND:
            return outcome is Outcome.WON
        ending = by_balances(NOT_FOUND[outcome], await self.moved_in_its_life(node))
        if ending is Fate.UNKNOWN:
            raise TreasuryError(
                f"it is not known whether the withdrawal {self.slip.signature} landed, so no "
                f"other will be signed; look it up in an explorer, then delete {path}"
            )
        return ending is Fate.LANDED


async def finish(
    settings: Settings, wallets: Sequence[Keypair], earlier: Pending, path: Path
) -> bool:
    """Whether an interrupted one paid. Sends nothing, and raises if that is not known."""
    slip = earlier.slip
    signature = Signature.from_string(slip.signature)
    life = Life(slip.blockhash_slot, slip.last_valid_height)
    booked = partial(withdrawals.booked_as, settings.state_dir, signature)
    async with Node(settings.rpc_access, request_rate=settings.rpc_rate) as node:
        lookups = Lookups(node)

        async def ended() -> bool:
            with suppress(FolderInUse, ChainError):  # the daemon follows it; the node is dark
                if booked() is Unbooked.ABSENT:
                    # A daemon may have yet to read the request, or the ledger be a restored one.
                    return outlived(life, await lookups.tip()) and booked() is Unbooked.ABSENT
                if booked() is Unbooked.JOURNALLED:
                    async with offline_session(settings, wallets) as session:
                        await session.settle_withdrawals()
            return isinstance(booked(), Outcome)

        await until(ended)
        if isinstance(outcome := booked(), Outcome):
            return await earlier.landed(node, outcome, path)
        if status := await lookups.recorded(signature):
            return status.failure is None
        # These books may be older than it is, so their silence proves nothing.
        tip = await with_retries(lookups.tip)
        lookup = await with_retries(partial(lookups.deep, [signature], life.slot + 1, tip.slot))
        if status := lookup.statuses[0]:
            return status.failure is None
        proved = absent_by(life, lookup.search, life.slot) >= tip.slot
        return await earlier.landed(node, Outcome.EXPIRED if proved else Outcome.UNKNOWN, path)


def did_land(lamports: int, signature: object) -> TreasuryError:
    return TreasuryError(
        f"an interrupted withdrawal of {lamports:,} lamports did land ({signature}), so nothing "
        "more was sent; run this again if you want both"
    )


def path_of(state_dir: Path, wallet: Pubkey) -> Path:
    return state_dir / "pending" / f"withdrawal-{wallet}.json"


def load(path: Path) -> Pending | None:
    """One that was cut short was never sent."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Pending)
    except msgspec.DecodeError:
        return None


def save(path: Path, pending: Pending | None) -> None:
    """In place, so that a lock on the file holds."""
    with path.open("wb") as file:
        file.write(msgspec.json.encode(pending) if pending else b"")
        file.flush()
        os.fsync(file.fileno())
