"""What the runtime's own accounts say: where a program is deployed, and who can pay a fee."""

from collections.abc import Callable, Sequence

from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM

from cranker.chain.errors import BadReply
from cranker.chain.replies import Account

LOADER_ID = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
ELF_OFFSET = 45

_PROGRAM_DATA_TAG = 3


def program_data_address(program_id: Pubkey) -> Pubkey:
    return Pubkey.find_program_address([bytes(program_id)], LOADER_ID)[0]


def deployed_slot(header: bytes) -> int:
    """The slot of the last deployment, from the first bytes of a ProgramData account."""
    if len(header) < 12 or int.from_bytes(header[:4], "little") != _PROGRAM_DATA_TAG:
        raise BadReply("the account is not a program's ProgramData")
    return int.from_bytes(header[4:12], "little")


PayersRead = Callable[[Sequence[Pubkey], Sequence[Account | None]], None]


def payer_fault(account: Account | None) -> str | None:
    if account and account.owner != SYSTEM_PROGRAM:
        return "is owned by a program, so it cannot pay fees"
    if account and account.space:
        return "holds data, so it cannot pay fees"
    return None
