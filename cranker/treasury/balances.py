"""What each wallet and its fuses hold now."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.settings import Settings

_TRIES = 3


class Holding(NamedTuple):
    address: Pubkey
    balance_lamports: int
    fuse_lamports: int


async def read_holdings(settings: Settings, wallets: Sequence[Keypair]) -> list[Holding]:
    holdings = []
    async with Node(settings.rpc_access, request_rate=settings.rpc_rate) as node:
        for wallet in wallets:
            addresses = [key.pubkey() for key in (wallet, *fuse_keys(wallet))]
            read = partial(
                node.accounts, addresses, length=0, commitment="confirmed", one_slot=True
            )
            accounts = (await with_retries(read, attempts=_TRIES)).value
            balance, *fuses = (account.lamports if account else 0 for account in accounts)
            holdings.append(Holding(wallet.pubkey(), balance, sum(fuses)))
    return holdings
