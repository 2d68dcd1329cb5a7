"""The built stand-in program, and the accounts that deploy it."""

import hashlib
import struct
from functools import cache
from pathlib import Path

from solders.account import Account
from solders.keypair import Keypair
from solders.pubkey import Pubkey

LOADER_ID = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")

# Version 2 carries on version 1's runs, but reads other sections and spends more units.
VERSIONS = (1, 2)
_PROGRAM_ROOM_BYTES = 51_440  # fixed, since the replies recorded from Agave show it

# The highest rent of any cluster, so that placed accounts are exempt everywhere.
_RENT_LAMPORTS_PER_BYTE = 6_960


def known_keypair(label: str) -> Keypair:
    """A key that anyone can work out from its label: for local clusters only."""
    return Keypair.from_seed(hashlib.sha256(f"cranker stand-in {label}".encode()).digest())


PROGRAM_ID = known_keypair("program").pubkey()
PROGRAM_DATA_ADDRESS = Pubkey.find_program_address([bytes(PROGRAM_ID)], LOADER_ID)[0]
AUTHORITY = known_keypair("authority")


def elf_path(version: int) -> Path:
    return Path(__file__).parent / "built" / f"standin-v{version}.elf"


@cache
def program_elf(version: int = 1) -> bytes:
    return elf_path(version).read_bytes()


def exempt_account(data: bytes, owner: Pubkey = PROGRAM_ID, *, executable: bool = False) -> Account:
    return Account((128 + len(data)) * _RENT_LAMPORTS_PER_BYTE, data, owner, executable)


def program_accounts(
    version: int = 1, deployed_slot: int = 0, authority: Pubkey | None = None
) -> dict[Pubkey, Account]:
    """ProgramData, then Program: the order in which a runtime must be given them.

    The ELF is padded with zeros, as `solana program deploy --max-len` leaves it, so that every
    version fits the same account.
    """
    header = struct.pack("<IQ?32s", 3, deployed_slot, True, bytes(authority or AUTHORITY.pubkey()))
    program_data = header + program_elf(version).ljust(_PROGRAM_ROOM_BYTES, b"\0")
    program = struct.pack("<I32s", 2, bytes(PROGRAM_DATA_ADDRESS))
    return {
        PROGRAM_DATA_ADDRESS: exempt_account(program_data, LOADER_ID),
        PROGRAM_ID: exempt_account(program, LOADER_ID, executable=True),
    }
