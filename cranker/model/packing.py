"""Which consecutive turns share a transaction, and what that transaction must request."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter

from cranker.curta import CONFIG_BYTES, MODEL_BYTES
from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.records import Footprint, PlannedTurn, Shape

Pack = tuple[PlannedTurn, ...]

MAX_TRANSACTION_BYTES = 1232
# A transaction may run 64 instructions, and each turn also calls the program for its event.
MAX_PACK_TURNS = 16

# Signature, header, blockhash, eleven addresses, three budget instructions and two transfers:
# to the wallet, and a bundle's tip.
_FIXED_BYTES = 65 + 3 + 32 + 2 + 11 * 32 + 28 + 2 * 17
_TURN_BYTES = 30
_FIXED_UNITS = 5 * 150
_DRIFT_UNITS = 1_000  # by which a turn may use more on the cluster, whose runtime is newer
# Limits are rounded up so that runs share fee quotes, and so that a ladder's limit lasts.
_UNITS_GRAIN = 50_000
_LOADED_GRAIN = 2**20
_UNITS_OF = attrgetter("compute_units")


def pack_at(
    turns: Mapping[int, PlannedTurn], first: int, most: int, footprint: Footprint, run_bytes: int
) -> Pack:
    """The longest run of planned turns from `first` that fits one transaction."""
    pack: list[PlannedTurn] = []
    while len(pack) < most and (turn := turns.get(first + len(pack))):
        if pack and not _fits([*pack, turn], footprint, run_bytes):
            break
        pack.append(turn)
    return tuple(pack)


def packs_from(
    turns: Mapping[int, PlannedTurn], first: int, most: int, footprint: Footprint, run_bytes: int
) -> Iterator[Pack]:
    while pack := pack_at(turns, first, most, footprint, run_bytes):
        yield pack
        first += len(pack)


def shape_for(packs: Sequence[Pack], footprint: Footprint, run_bytes: int) -> Shape:
    """One request that suffices for all of these.

    Both limits enter a transaction's rank. Sized one by one, a small turn would outrank those
    ahead of it, and fit into a slot that has no room for them.
    """
    units = max(_units(pack) for pack in packs)
    any_two = sum(sorted(footprint.section_bytes[1:])[-2:])  # enough for any lone turn
    packed = (_section_bytes(pack, footprint) for pack in packs if len(pack) > 1)
    loaded = _base_bytes(footprint, run_bytes) + max([any_two, *packed])
    return Shape(
        min(MAX_COMPUTE_UNITS, _round_up(units, _UNITS_GRAIN)),
        min(MAX_LOADED_BYTES, _round_up(loaded, _LOADED_GRAIN)),
    )


def units_of(pack: Sequence[PlannedTurn]) -> int:
    return sum(map(_UNITS_OF, pack))


def has_room_for_transfer(pack: Pack) -> bool:
    return units_of(pack) + _DRIFT_UNITS + _FIXED_UNITS <= MAX_COMPUTE_UNITS


def covers(shape: Shape, needed: Shape) -> bool:
    return shape.compute_limit >= needed.compute_limit and shape.loaded_bytes >= needed.loaded_bytes


def suits(shape: Shape, pack: Pack, footprint: Footprint, run_bytes: int) -> bool:
    """Whether a shape that was made for other turns of this run will do for these."""
    if min(_units(pack), MAX_COMPUTE_UNITS) > shape.compute_limit:
        return False
    if shape.transfers and not has_room_for_transfer(pack):
        return False
    return len(pack) == 1 or covers(shape, shape_for([pack], footprint, run_bytes))


def _fits(pack: Sequence[PlannedTurn], footprint: Footprint, run_bytes: int) -> bool:
    if _units(pack) > MAX_COMPUTE_UNITS:
        return False
    wire_bytes = _FIXED_BYTES + _TURN_BYTES * len(pack) + 32 * len(_sections(pack))
    loaded = _base_bytes(footprint, run_bytes) + _section_bytes(pack, footprint)
    return wire_bytes <= MAX_TRANSACTION_BYTES and loaded <= MAX_LOADED_BYTES


def _units(pack: Sequence[PlannedTurn]) -> int:
    """With margins."""
    units = units_of(pack)
    return units + units // 100 + _DRIFT_UNITS * len(pack) + _FIXED_UNITS


def _sections(pack: Sequence[PlannedTurn]) -> set[int]:
    return {section for turn in pack for section in turn.sections}


def _section_bytes(pack: Sequence[PlannedTurn], footprint: Footprint) -> int:
    return sum(footprint.section_bytes[section] for section in _sections(pack))


def _base_bytes(footprint: Footprint, run_bytes: int) -> int:
    # For 64 bytes an account, the built-in programs, and a program that grows a little.
    spare = 256 * 1024
    fixed = footprint.program_bytes + CONFIG_BYTES + MODEL_BYTES + footprint.section_bytes[0]
    return fixed + run_bytes + spare


def _round_up(value: int, grain: int) -> int:
    return -(-value // grain) * grain
