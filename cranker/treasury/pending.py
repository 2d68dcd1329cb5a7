"""A withdrawal that was asked for, kept in a file until its end has been told to the operator.

The ledger cannot serve for this: a daemon books a withdrawal whether or not anyone has been told.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec
from solders.pubkey import Pubkey

from cranker.chain.replies import Account
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.model.records import Outcome
from cranker.rpc.fate import LIFE_BLOCKS, Fate, by_balances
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
