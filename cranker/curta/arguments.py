"""Decoded instruction data: one class for each of the thirteen instructions."""

from dataclasses import dataclass
from enum import IntEnum

from solders.pubkey import Pubkey

from cranker.curta.accounts import ModelConfig
from cranker.curta.cursor import Cursor
from cranker.curta.errors import DecodeError


class InstructionTag(IntEnum):
    INIT_CONFIG = 0
    SET_CONFIG = 1
    CREATE_MODEL = 2
    WRITE_WEIGHTS = 3
    SEAL_MODEL = 4
    SET_ROYALTY = 5
    CLAIM_ROYALTIES = 6
    OPEN_RUN = 7
    TURN = 8
    FUND = 9
    CANCEL = 10
    SETTLE = 11
    CLOSE_RUN = 12


@dataclass(frozen=True, slots=True)
class InitConfig:
    turn_reward: int
    protocol_share_bps: int
    config_bump: int
    fee_bump: int


@dataclass(frozen=True, slots=True)
class SetConfig:
    turn_reward: int
    protocol_share_bps: int


@dataclass(frozen=True, slots=True)
class CreateModel:
    royalty: int
    config: ModelConfig
    name: str
    weights_hash: bytes
    sections: tuple[tuple[Pubkey, int], ...]  # each weight account, and its section's length


@dataclass(frozen=True, slots=True)
class WriteWeights:
    section: int
    offset: int
    chunk: bytes


@dataclass(frozen=True, slots=True)
class SealModel:
    expected_step: int


@dataclass(frozen=True, slots=True)
class SetRoyalty:
    royalty: int


@dataclass(frozen=True, slots=True)
class ClaimRoyalties:
    amount: int  # zero claims everything


@dataclass(frozen=True, slots=True)
class OpenRun:
    max_tokens: int
    temperature_q16: int
    seed: int
    budget: int
    prompt: str


@dataclass(frozen=True, slots=True)
class Turn:
    expected_turn: int
    nonce: int
    weight_count: int


@dataclass(frozen=True, slots=True)
class Fund:
    amount: int


@dataclass(frozen=True, slots=True)
class Cancel:
    pass


@dataclass(frozen=True, slots=True)
class Settle:
    pass


@dataclass(frozen=True, slots=True)
class CloseRun:
    pass


Arguments = (
    InitConfig
    | SetConfig
    | CreateModel
    | WriteWeights
    | SealModel
    | SetRoyalty
    | ClaimRoyalties
    | OpenRun
    | Turn
    | Fund
    | Cancel
    | Settle
    | CloseRun
)


def decode_instruction(data: bytes) -> Arguments:
    """Decode instruction data, refusing what the program would call InvalidInstruction."""
    cursor = Cursor(data, "the instruction")
    arguments = _read(read_tag(cursor), cursor)
    cursor.finish()
    match arguments:
        case WriteWeights(chunk=b""):
            raise DecodeError("write_weights has an empty chunk")
        case Fund(amount=0):
            raise DecodeError("fund has an amount of zero")
        case Turn(weight_count=count) if count not in (1, 2):
            raise DecodeError(f"a turn reads 1 or 2 weight accounts, not {count}")
    return arguments


def read_tag(cursor: Cursor) -> InstructionTag:
    tag = cursor.number("B")
    if tag > max(InstructionTag):
        raise DecodeError(f"no instruction has the tag {tag}")
    return InstructionTag(tag)


def _read(tag: InstructionTag, cursor: Cursor) -> Arguments:
    match tag:
        case InstructionTag.INIT_CONFIG:
            return InitConfig(*cursor.numbers("QHBB"))
        case InstructionTag.SET_CONFIG:
            return SetConfig(*cursor.numbers("QH"))
        case InstructionTag.CREATE_MODEL:
            return CreateModel(
                royalty=cursor.number("Q"),
                config=ModelConfig(*cursor.numbers("7I")),
                name=cursor.text("B"),
                weights_hash=cursor.take(32),
                sections=tuple(
                    (cursor.address(), cursor.number("Q")) for _ in range(cursor.number("I"))
                ),
            )
        case InstructionTag.WRITE_WEIGHTS:
            section, offset = cursor.numbers("IQ")
            return WriteWeights(section, offset, cursor.take(cursor.remaining))
        case InstructionTag.SEAL_MODEL:
            return SealModel(cursor.number("Q"))
        case InstructionTag.SET_ROYALTY:
            return SetRoyalty(cursor.number("Q"))
        case InstructionTag.CLAIM_ROYALTIES:
            return ClaimRoyalties(cursor.number("Q"))
        case InstructionTag.OPEN_RUN:
            max_tokens, temperature_q16, seed, budget = cursor.numbers("IIQQ")
            return OpenRun(max_tokens, temperature_q16, seed, budget, cursor.text("I"))
        case InstructionTag.TURN:
            return Turn(*cursor.numbers("QQB"))
        case InstructionTag.FUND:
            return Fund(cursor.number("Q"))
        case InstructionTag.CANCEL:
            return Cancel()
        case InstructionTag.SETTLE:
            return Settle()
        case InstructionTag.CLOSE_RUN:
            return CloseRun()
