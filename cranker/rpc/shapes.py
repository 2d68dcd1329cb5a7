"""The JSON of a node's replies, declared. Fields that we do not use are left out."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct, convert
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

T = TypeVar("T")

MAX_ACCOUNT_BYTES = 10 * 2**20

Whole = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # slots and amounts are stored in signed columns
U32 = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Base64 = Literal["base64"]


def decoded(value: object, shape: type[T]) -> T:
    """Raises msgspec.ValidationError, whose message may quote a stranger's text."""
    return convert(value, shape, dec_hook=_from_base58)


def _from_base58(kind: Any, text: object) -> object:
    if isinstance(text, str) and len(text) <= 88:
        try:
            return kind.from_string(text)
        except Exception:  # solders has an unrelated error class for each type
            pass
    raise ValueError(f"Expected a {kind.__name__} in base58")


class Shape(Struct, rename="camel", gc=False):
    pass


class Slot(Shape):
    slot: Whole


class InContext(Shape, Generic[T]):
    context: Slot
    value: T


class Account(Shape):
    lamports: Whole
    owner: Pubkey
    # Left as text, since a node that ignores a slice may send megabytes that we do not want.
    data: tuple[Annotated[str, Meta(max_length=(MAX_ACCOUNT_BYTES + 2) // 3 * 4)], Base64]
    space: Annotated[int, Meta(ge=0, le=MAX_ACCOUNT_BYTES)] | None = None
    executable: bool = False


class KeyedAccount(Shape):
    pubkey: Pubkey
    account: Account


class Blockhash(Shape):
    blockhash: Hash
    last_valid_block_height: Whole


class Epoch(Shape):
    absolute_slot: Whole
    block_height: Whole
    slot_index: Whole | None = None
    slots_in_epoch: Whole | None = None


class Outcome(Shape):
    err: Any  # required: taking its absence for success would book a reward that nobody paid


class Status(Outcome):
    slot: Whole
    confirmation_status: str | None = None


class Simulation(Outcome):
    units_consumed: U32 | None = None
    loaded_accounts_data_size: U32 | None = None
    fee: Whole | None = None
    logs: list[str] | None = None
    accounts: list[Account | None] | None = None


class SignatureInfo(Outcome):
    signature: Signature
    slot: Whole
    block_time: Whole | None = None


class Price(Shape):
    slot: Whole
    prioritization_fee: Annotated[int, Meta(ge=0)]


class LoadedAddresses(Shape):
    writable: tuple[Pubkey, ...] = ()
    readonly: tuple[Pubkey, ...] = ()


class TransactionMeta(Outcome):
    fee: Whole
    pre_balances: list[Whole]
    post_balances: list[Whole]
    loaded_addresses: LoadedAddresses | None = None


class Transaction(Shape):
    slot: Whole
    meta: TransactionMeta
    transaction: tuple[Annotated[bytes, Meta(max_length=4096)], Base64]
    block_time: Whole | None = None
