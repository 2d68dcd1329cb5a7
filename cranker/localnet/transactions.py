"""What can be known of a transaction before it runs: its locks, budget, cost, fee and rank."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from solders.compute_budget import ID as COMPUTE_BUDGET_PROGRAM
from solders.hash import Hash
from solders.instruction import CompiledInstruction, Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV0, MessageV1
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction import VersionedTransaction

MAX_COMPUTE_UNITS = 1_400_000
MAX_LOADED_BYTES = 64 * 1024 * 1024
SIGNATURE_LAMPORTS = 5_000
_LEADER_LAMPORTS_PER_SIGNATURE = 2_500
_MILLION = 1_000_000
_HEAP_FRAME, _UNIT_LIMIT, _UNIT_PRICE, _LOADED_LIMIT = 1, 2, 3, 4
_BUDGET_VALUE_BYTES = {_HEAP_FRAME: 4, _UNIT_LIMIT: 4, _UNIT_PRICE: 8, _LOADED_LIMIT: 4}
_TRANSFER_TAG = (2).to_bytes(4, "little")

AnyMessage = Message | MessageV0 | MessageV1
TransactionError = str | dict[str, Any]  # as JSON-RPC shows it


class Unsanitary(ValueError):
    """A message that no bank would look at."""


class Terms(Struct, frozen=True):
    """What a message asks of the leader, and what it offers."""

    signatures: int
    fixed_cost: int  # signatures, write locks and instruction bytes
    compute_limit: int
    loaded_limit_bytes: int
    price: int  # micro-lamports
    priority_lamports: int
    error: TransactionError | None = None  # a budget that does not parse

    def cost(self, units: int, loaded_bytes: int) -> int:
        return self.fixed_cost + units + 8 * -(-loaded_bytes // 32_768)

    @property
    def requested_cost(self) -> int:
        return self.cost(self.compute_limit, self.loaded_limit_bytes)

    @property
    def rank(self) -> int:
        reward = self.priority_lamports + _LEADER_LAMPORTS_PER_SIGNATURE * self.signatures
        return reward * _MILLION // (self.requested_cost + 1)

    def fee_lamports(self, resource_fee: int = 0) -> int:
        if not resource_fee:
            return SIGNATURE_LAMPORTS * self.signatures + self.priority_lamports
        burned = -(-self.requested_cost * resource_fee // 1_000)
        return _LEADER_LAMPORTS_PER_SIGNATURE * self.signatures + self.priority_lamports + burned


class Call(Struct, frozen=True):
    program: Pubkey
    accounts: tuple[Pubkey, ...]
    data: bytes

    def transfer(self) -> tuple[Pubkey, Pubkey, int] | None:
        """Source, destination and lamports, if this is a System transfer."""
        is_transfer = self.program == SYSTEM_PROGRAM and self.data[:4] == _TRANSFER_TAG
        if not is_transfer or len(self.accounts) < 2:
            return None
        return self.accounts[0], self.accounts[1], int.from_bytes(self.data[4:12], "little")


class Parsed(Struct, frozen=True, eq=False):
    transaction: VersionedTransaction
    signature: Signature
    blockhash: Hash
    keys: tuple[Pubkey, ...]
    writable: frozenset[Pubkey]
    calls: tuple[Call, ...]
    terms: Terms

    @property
    def payer(self) -> Pubkey:
        return self.keys[0]

    def is_signed(self) -> bool:
        return all(self.transaction.verify_with_results())

    def transfers(self) -> Iterator[tuple[Pubkey, Pubkey, int]]:
        """Source, destination and lamports of each top-level System transfer."""
        return filter(None, (call.transfer() for call in self.calls))


def parse(transaction: VersionedTransaction) -> Parsed:
    try:
        transaction.sanitize()
    except Exception as error:  # solders does not export the type
        raise Unsanitary("Transaction failed to sanitize accounts offsets correctly") from error
    message = transaction.message
    terms = terms_of(message)
    keys = tuple(message.account_keys)
    calls = tuple(
        Call(keys[each.program_id_index], tuple(keys[index] for index in each.accounts), each.data)
        for each in message.instructions
    )
    signature = transaction.signatures[0]
    writable = _writable(message)
    return Parsed(transaction, signature, message.recent_blockhash, keys, writable, calls, terms)


def sign(instructions: Sequence[Instruction], signers: Sequence[Keypair], recent: Hash) -> Parsed:
    """The first signer pays."""
    message = Message.new_with_blockhash(instructions, signers[0].pubkey(), recent)
    distinct = {signer.pubkey(): signer for signer in signers}
    return parse(VersionedTransaction(message, list(distinct.values())))


def terms_of(message: AnyMessage) -> Terms:
    keys, instructions = message.account_keys, message.instructions
    if isinstance(message, MessageV0) and message.address_table_lookups:
        raise Unsanitary("Transaction loads an address table account that doesn't exist")
    if any(each.program_id_index >= len(keys) for each in instructions):
        raise Unsanitary("Transaction failed to sanitize accounts offsets correctly")
    signatures = message.header.num_required_signatures
    data_bytes = sum(len(each.data) for each in instructions)
    fixed_cost = 720 * signatures + 300 * len(_writable(message)) + data_bytes // 4
    if isinstance(message, MessageV1):
        config = message.config
        limit = min(config.compute_unit_limit or 0, MAX_COMPUTE_UNITS)
        loaded = min(config.loaded_accounts_data_size_limit or 0, MAX_LOADED_BYTES)
        priority = config.priority_fee or 0
        price = priority * _MILLION // max(limit, 1)
        return Terms(signatures, fixed_cost, limit, loaded, price, priority)
    asked, error = _read_budget(keys, instructions)
    builtins = (SYSTEM_PROGRAM, COMPUTE_BUDGET_PROGRAM)
    usual = sum(3_000 if keys[i.program_id_index] in builtins else 200_000 for i in instructions)
    limit = min(asked.get(_UNIT_LIMIT, usual), MAX_COMPUTE_UNITS)
    loaded = min(asked.get(_LOADED_LIMIT, MAX_LOADED_BYTES), MAX_LOADED_BYTES)
    price = asked.get(_UNIT_PRICE, 0)
    return Terms(signatures, fixed_cost, limit, loaded, price, -(-price * limit // _MILLION), error)


def _read_budget(
    keys: Sequence[Pubkey], instructions: Sequence[CompiledInstruction]
) -> tuple[dict[int, int], TransactionError | None]:
    asked: dict[int, int] = {}
    for index, instruction in enumerate(instructions):
        if keys[instruction.program_id_index] != COMPUTE_BUDGET_PROGRAM:
            continue
        data = instruction.data
        width = _BUDGET_VALUE_BYTES.get(data[0]) if data else None
        if width is None or len(data) <= width:
            return {}, {"InstructionError": [index, "InvalidInstructionData"]}
        if data[0] in asked:
            return {}, {"DuplicateInstruction": index}
        asked[data[0]] = int.from_bytes(data[1 : 1 + width], "little")
    if asked.get(_LOADED_LIMIT) == 0:
        return {}, "InvalidLoadedAccountsDataSizeLimit"
    return asked, None


def _writable(message: AnyMessage) -> frozenset[Pubkey]:
    header, keys = message.header, message.account_keys
    signers = header.num_required_signatures
    indexes = {
        *range(signers - header.num_readonly_signed_accounts),
        *range(signers, len(keys) - header.num_readonly_unsigned_accounts),
    }
    indexes -= {each.program_id_index for each in message.instructions}
    return frozenset(key for index, key in enumerate(keys) if index in indexes)
