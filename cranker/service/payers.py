"""Keeps the wallets and fuses that can pay no fee from being used."""

from collections.abc import Iterable, Sequence

import structlog
from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.chain.accounts import payer_fault
from cranker.chain.replies import Account
from cranker.model.events import Audited, Event, HeadsRead

log = structlog.get_logger()


class Payers:
    def __init__(self, wallets: Iterable[Pubkey]) -> None:
        self._wallets = frozenset(wallets)
        self.faults: dict[Pubkey, str] = {}  # of wallets and fuses
        self.stranded_lamports: dict[Pubkey, int] = {}

    def see(self, addresses: Sequence[Pubkey], accounts: Sequence[Account | None]) -> None:
        for address, account in zip(addresses, accounts, strict=True):
            if account and (fault := payer_fault(account)):
                if address not in self.faults:
                    meaning = "somebody has used its key elsewhere; send it nothing"
                    log.warning("account_left_out", account=address, reason=fault, meaning=meaning)
                self.faults[address], self.stranded_lamports[address] = fault, account.lamports
            elif self.faults.pop(address, None):
                del self.stranded_lamports[address]

    def screened(self, event: Event) -> Event:
        """The event as the engine should see it: such a wallet has nothing to spend."""
        if not self.faults:
            return event
        left_out = self._wallets & self.faults.keys()
        match event:
            case HeadsRead(balances=balances):
                return replace(event, balances={**balances, **dict.fromkeys(left_out, 0)})
            case Audited():
                unfit = frozenset(self.faults.keys() & {event.wallet, *event.fuses})
                lamports = 0 if event.wallet in left_out else event.balance_lamports
                return replace(event, balance_lamports=lamports, unfit=unfit)
        return event
