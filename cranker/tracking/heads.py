"""Decodes run heads from the accounts that a node returns."""

from solders.pubkey import Pubkey

from cranker.chain.replies import Account
from cranker.curta import DecodeError, RunHead, decode_run_head


def head_of(account: Account | None, program_id: Pubkey) -> RunHead | None:
    """The run's head, or None: a closed run's address may hold any account, or none."""
    if account is None:
        return None
    try:
        return decode_run_head(account.data, owner=account.owner, program_id=program_id)
    except DecodeError:
        return None
