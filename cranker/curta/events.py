"""The event that every instruction emits, as the data of an inner call to the program."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.curta.arguments import InstructionTag, read_tag
from cranker.curta.cursor import Cursor
from cranker.curta.errors import DecodeError
from cranker.curta.runs import RunState

EVENT_TAG = bytes.fromhex("e445a52e51cb9a1d")


@dataclass(frozen=True, slots=True)
class Event:
    """A decoded event. The protocol names its six values only for a turn."""

    instruction: InstructionTag
    account: Pubkey  # the one acted on
    signer: Pubkey
    related: Pubkey
    values: tuple[int, ...]
    tokens: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class TurnEvent(Event):
    turns: int  # the new count
    reward_paid: int
    royalty_accrued: int
    protocol_accrued: int
    budget_remaining: int
    state: RunState


def decode_event(data: bytes) -> Event:
    """Decode an inner instruction's data. A turn's event is a TurnEvent."""
    cursor = Cursor(data, "the event")
    if (tag := cursor.take(len(EVENT_TAG))) != EVENT_TAG:
        raise DecodeError(f"not an event: its tag is {tag.hex()}, not {EVENT_TAG.hex()}")
    instruction = read_tag(cursor)
    addresses = cursor.address(), cursor.address(), cursor.address()
    values = cursor.numbers("6Q")
    tokens = cursor.numbers(f"{cursor.number('I')}I")
    cursor.finish()
    if instruction is not InstructionTag.TURN:
        return Event(instruction, *addresses, values, tokens)
    if values[5] > max(RunState):
        raise DecodeError(f"a run's state is 0 to {max(RunState)}, not {values[5]}")
    named = (*values[:5], RunState(values[5]))
    return TurnEvent(instruction, *addresses, values, tokens, *named)
