"""An unsigned transaction: its version, its size and its compute budget."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from solders.compute_budget import ID as COMPUTE_BUDGET_PROGRAM
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV1, TransactionConfig, to_bytes_versioned
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import allocate, assign, transfer
from solders.transaction import VersionedTransaction

MAX_UNITS = 1_400_000
LEGACY_BYTES = 1_232

_MAX_LOADED_BYTES = 64 * 2**20
_LOADED_LIMIT_TAG = b"\x04"


@dataclass(frozen=True, slots=True, repr=False)
class Draft:
    instructions: Sequence[Instruction]
    signers: Sequence[Keypair]  # the first pays
    units: int = MAX_UNITS
    price: int = 0  # micro-lamports a unit

    @property
    def payer(self) -> Pubkey:
        return self.signers[0].pubkey()

    @property
    def writable(self) -> set[Pubkey]:
        metas = (meta for each in self.instructions for meta in each.accounts)
        return {meta.pubkey for meta in metas if meta.is_writable}

    @property
    def needs_v1(self) -> bool:
        """Only version 1 holds more than 1,232 bytes, and not every cluster takes it."""
        message = self._legacy(Hash.default(), _MAX_LOADED_BYTES)
        return 1 + 64 * len(self.signers) + len(bytes(message)) > LEGACY_BYTES

    def with_room_for(self, units: int) -> "Draft":
        """The state may change between simulation and landing, and the units with it."""
        return replace(self, units=min(units * 3 // 2 + 10_000, MAX_UNITS))

    def message(self, blockhash: Hash) -> Message | MessageV1:
        # A limit far above our needs, drawn so that two equal payments are two transactions.
        loaded_bytes = _MAX_LOADED_BYTES - secrets.randbelow(2**24)
        if not self.needs_v1:
            return self._legacy(blockhash, loaded_bytes)
        config = TransactionConfig(-(-self.price * self.units // 10**6), self.units, loaded_bytes)
        return MessageV1.try_compile(self.payer, self.instructions, blockhash, config)

    def message_bytes(self, blockhash: Hash) -> bytes:
        return to_bytes_versioned(self.message(blockhash))

    def signed(self, blockhash: Hash) -> VersionedTransaction:
        return VersionedTransaction(self.message(blockhash), self.signers)

    def unsigned(self) -> VersionedTransaction:
        """For simulation: an endpoint cannot send what has not been approved."""
        blanks = [Signature.default()] * len(self.signers)
        return VersionedTransaction.populate(self.message(Hash.default()), blanks)

    def _legacy(self, blockhash: Hash, loaded_bytes: int) -> Message:
        loaded_limit = _LOADED_LIMIT_TAG + loaded_bytes.to_bytes(4, "little")
        # Last, so that an error's index is the same in both forms.
        budget = [
            set_compute_unit_limit(self.units),
            set_compute_unit_price(self.price),
            Instruction(COMPUTE_BUDGET_PROGRAM, loaded_limit, []),
        ]
        return Message.new_with_blockhash([*self.instructions, *budget], self.payer, blockhash)


def creation(
    payer: Pubkey, address: Pubkey, lamports: int, data_bytes: int, owner: Pubkey
) -> list[Instruction]:
    """Unlike `create_account`, this cannot be blocked by sending the address a lamport first."""
    return [
        transfer({"from_pubkey": payer, "to_pubkey": address, "lamports": lamports}),
        allocate({"pubkey": address, "space": data_bytes}),
        assign({"pubkey": address, "owner": owner}),
    ]
