"""A node that knows the transactions of one wallet and its fuses."""

from collections import Counter

from cranker.chain.replies import LandedTransaction, SignatureInfo
from tests.ledger.samples import WALLET, signature

START = 10_000_000


class History:
    def __init__(self):
        self.landed = {}
        self.balances = Counter({WALLET: START})
        self.pages = 0
        self.fetched, self.unserved = [], set()
        self.lagging_pages = 0
        self.list_error = self.fetch_error = None

    @property
    def balance(self):
        return self.balances[WALLET]

    def land(self, number, change, *, slot=101, fee=5_000, failure=None, signer=WALLET):
        """`change` is the wallet's, or a mapping of accounts to theirs."""
        changes = {WALLET: change} if isinstance(change, int) else change
        self.balances.update(changes)
        self.landed[signature(number)] = LandedTransaction(
            slot=slot,
            failure=failure,
            fee_lamports=fee,
            signer=signer,
            account_keys=tuple(changes),
            balance_changes=changes,
            instructions=(),
            compute_limit=200_000,
            priority_fee_lamports=0,
        )

    async def signatures_for(self, address, *, limit, before=None):
        self.pages += 1
        if self.list_error:
            raise self.list_error
        if self.pages <= self.lagging_pages:
            return []
        newest_first = [k for k in reversed(self.landed) if address in self.landed[k].account_keys]
        start = newest_first.index(before) + 1 if before else 0
        return [
            SignatureInfo(key, self.landed[key].slot, self.landed[key].failure is not None)
            for key in newest_first[start : start + limit]
        ]

    async def transaction(self, key):
        self.fetched.append(key)
        if self.fetch_error:
            raise self.fetch_error
        return None if key in self.unserved else self.landed[key]
