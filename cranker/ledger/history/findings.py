"""What history has added to one wallet's books since its last audit was reported."""

import sqlite3
from dataclasses import dataclass, field

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.ledger.journal import entries
from cranker.ledger.journal.entries import Transfer
from cranker.model.events import Audited
from cranker.model.records import Booking


@dataclass(slots=True)
class Findings:
    adopted: list[Booking] = field(default_factory=list)
    transferred_lamports: int = 0
    withdrawn_lamports: int = 0
    payees: list[Pubkey] = field(default_factory=list)
    unexplained_lamports: int = 0

    def book(
        self,
        db: sqlite3.Connection,
        wallet: Pubkey,
        entry: Booking | Transfer,
        payout: Pubkey | None,
        now: float | None,
    ) -> int:
        """Returns the change that it accounts for. With no `now`, it is too old to warn of."""
        if isinstance(entry, Transfer):
            moved = change = entry.lamports
            payee, known = entry.payee, False
        else:
            moved = -entry.withdrawn_lamports
            change = entry.profit_lamports + moved
            payee = paid.payee if (paid := entry.signed.order.payout) else None
            known = entries.fact(db, f"{entries.PAYEE} {payee}")
        # No thief gains by paying an address that the operator has chosen.
        warns = now is not None and moved < 0 and not (known or (payee and payee == payout))
        noticed_at = now if warns else None
        if isinstance(entry, Transfer):
            entries.add_transfer(db, wallet, entry, noticed_at)
        elif entries.adopt(db, entry, noticed_at):
            self.adopted.append(entry)
        else:
            return 0
        self.transferred_lamports += moved
        if warns:
            self.withdrawn_lamports -= moved
            self.payees += [payee] if payee else []
        return change

    def added_to(self, audited: Audited) -> Audited:
        return replace(
            audited,
            adopted=(*reversed(self.adopted), *audited.adopted),  # they are found newest first
            transferred_lamports=audited.transferred_lamports + self.transferred_lamports,
            withdrawn_lamports=audited.withdrawn_lamports + self.withdrawn_lamports,
            payees=tuple(dict.fromkeys((*audited.payees, *self.payees))),
            unexplained_lamports=audited.unexplained_lamports + self.unexplained_lamports,
        )
