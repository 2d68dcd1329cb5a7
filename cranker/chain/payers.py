"""Which accounts cannot pay a fee, however much they hold."""

from collections.abc import Callable, Sequence

from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM

from cranker.chain.replies import Account

PayersRead = Callable[[Sequence[Pubkey], Sequence[Account | None]], None]


def payer_fault(account: Account | None) -> str | None:
    if account and account.owner != SYSTEM_PROGRAM:
        return "is owned by a program, so it cannot pay fees"
    if account and account.space:
        return "holds data, so it cannot pay fees"
    return None
