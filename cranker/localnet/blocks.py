"""Blocks, the accounts as each block left them, and the transactions that they hold."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import Struct
from solders.clock import Clock
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.rent import Rent
from solders.signature import Signature
from solders.sysvar import CLOCK, RENT
from solders.transaction_metadata import TransactionMetadata

from cranker.localnet.accounts import RENT_LAMPORTS_PER_BYTE, Stored, Writes, rent_exempt_lamports
from cranker.localnet.faults import MAX_LAG_SLOTS
from cranker.localnet.profiles import Profile
from cranker.localnet.runtime import SYSVAR_OWNER
from cranker.localnet.transactions import Parsed, TransactionError

_HEIGHT_PERCENT = 96  # of the slot: apart, as on any real cluster, so that mixing them up shows


class Landed(Struct, frozen=True, eq=False):
    """What a node's history keeps of a transaction."""

    signature: Signature
    wire: bytes
    keys: bytes  # every address, joined: a tenth of the memory of a tuple
    slot: int
    index: int
    unix_time: int
    error: TransactionError | None
    fee_lamports: int
    cost: int
    balances_before: tuple[int, ...]
    balances_after: tuple[int, ...]
    meta: TransactionMetadata | None

    def mentions(self, address: Pubkey) -> bool:
        return bytes(address) in self.keys


@dataclass(slots=True, eq=False)
class Block:
    slot: int
    height: int
    hash: Hash
    unix_time: int
    parent: "Block | None"
    rooted: dict[Pubkey, Stored]  # the accounts below the oldest block kept
    transaction_count: int = 0  # since the first block
    epoch: int = 0
    rent_per_byte: int = RENT_LAMPORTS_PER_BYTE
    writes: Writes = field(default_factory=dict)
    landed: dict[Signature, Landed] = field(default_factory=dict)
    least_price: int | None = None
    least_prices: dict[Pubkey, int] = field(default_factory=dict)  # by writable account

    def account(self, address: Pubkey) -> Stored | None:
        block: Block | None = self
        while block:
            if address in block.writes:
                return block.writes[address]
            block = block.parent
        return self.rooted.get(address)

    def balance(self, address: Pubkey) -> int:
        account = self.account(address)
        return account.lamports if account else 0

    def accounts(self) -> Writes:
        merged: Writes = dict(self.rooted)
        for block in reversed(list(self.lineage())):
            merged.update(block.writes)
        return merged

    def lineage(self) -> Iterator["Block"]:
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def ancestor(self, depth: int) -> "Block":
        block = self
        while depth and block.parent:
            block, depth = block.parent, depth - 1
        return block

    @property
    def clock(self) -> Clock:
        return Clock(self.slot, 0, self.epoch, self.epoch + 1, self.unix_time)

    def note_price(self, parsed: Parsed) -> None:
        price = parsed.terms.price
        self.least_price = price if self.least_price is None else min(price, self.least_price)
        for key in parsed.writable:
            self.least_prices[key] = min(price, self.least_prices.get(key, price))


class Chain:
    """The blocks that have ended. Only the newest, `head`, can still be abandoned."""

    def __init__(self, profile: Profile, genesis_hash: Hash, unix_time: int) -> None:
        self.genesis_hash = genesis_hash
        self.rooted: dict[Pubkey, Stored] = {}
        slot, height = profile.first_slot, profile.first_slot * _HEIGHT_PERCENT // 100
        self.head = Block(slot, height, genesis_hash, unix_time, None, self.rooted)
        self.first_available_slot = slot
        self.recent_prices: deque[tuple[int, int, dict[Pubkey, int]]] = deque(maxlen=150)
        self.next_rent_per_byte = RENT_LAMPORTS_PER_BYTE  # from the next epoch on
        self._profile = profile
        self._depth = profile.finalized_slots + MAX_LAG_SLOTS
        self._heights: dict[Hash, int] = {}
        self._history: deque[Landed] = deque()
        self._by_signature: dict[Signature, Landed] = {}
        for _ in range(self._depth):
            self.publish(self.begin(self.head, self.head.slot + 1, unix_time))

    def begin(self, parent: Block, slot: int, unix_time: int) -> Block:
        blockhash = Hash.hash(bytes(parent.hash) + slot.to_bytes(8, "little"))
        block = Block(slot, parent.height + 1, blockhash, unix_time, parent, self.rooted)
        block.transaction_count = parent.transaction_count
        block.epoch, block.rent_per_byte = slot // self._profile.epoch_slots, parent.rent_per_byte
        if block.epoch != parent.epoch:
            block.rent_per_byte = self.next_rent_per_byte
            block.writes[RENT] = _sysvar(bytes(Rent.with_lamports_per_byte(block.rent_per_byte)))
        block.writes[CLOCK] = _sysvar(bytes(block.clock))
        return block

    def publish(self, block: Block) -> None:
        """Make `block` the head, which confirms its parent."""
        self.head = block
        parent = block.ancestor(1)
        if parent.hash not in self._heights:
            self._confirm(parent)
        oldest = block.ancestor(self._depth)
        if folded := oldest.parent:
            for address, account in folded.writes.items():
                if account:
                    self.rooted[address] = account
                else:
                    self.rooted.pop(address, None)
            oldest.parent = None

    def hash_height(self, blockhash: Hash, view: Block) -> int | None:
        """The height of the block with this hash, if `view` descends from it or is it."""
        if blockhash == view.hash:
            return view.height
        height = self._heights.get(blockhash)
        return height if height is not None and height < view.height else None

    def is_recent(self, blockhash: Hash, view: Block) -> bool:
        height = self.hash_height(blockhash, view)
        return height is not None and view.height - height <= self._profile.blockhash_life_blocks

    def find(self, signature: Signature, view: Block) -> Landed | None:
        for block in (view, view.ancestor(1)):
            if landed := block.landed.get(signature):
                return landed
        landed = self._by_signature.get(signature)
        return landed if landed and landed.slot <= view.slot else None

    def newest_first(self, view: Block) -> Iterator[Landed]:
        """The confirmed history that `view` can see."""
        return (landed for landed in reversed(self._history) if landed.slot <= view.slot)

    def _confirm(self, block: Block) -> None:
        profile = self._profile
        self._heights[block.hash] = block.height
        if len(self._heights) > profile.blockhash_life_blocks + self._depth:
            del self._heights[next(iter(self._heights))]
        self.recent_prices.append((block.slot, block.least_price or 0, block.least_prices))
        self._history.extend(block.landed.values())
        self._by_signature.update(block.landed)
        while self._history:
            oldest = self._history[0]
            if oldest.slot >= self.first_available_slot:
                if len(self._history) <= profile.history_transactions:
                    break
                # Duplicates are told by the history, so it outlasts every valid blockhash.
                if block.slot - oldest.slot <= self._protected_slots():
                    break
                self.first_available_slot = oldest.slot + 1
            del self._by_signature[self._history.popleft().signature]

    def _protected_slots(self) -> int:
        profile = self._profile
        life_slots = int(2 * profile.blockhash_life_blocks / (1 - profile.skipped_share))
        return max(profile.status_cache_slots + profile.finalized_slots, life_slots)


def _sysvar(data: bytes) -> Stored:
    return Stored(rent_exempt_lamports(len(data)), SYSVAR_OWNER, False, len(data), (data,))
