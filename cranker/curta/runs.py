"""A run account: its head, its output and its size."""

import codecs
import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from solders.pubkey import Pubkey

from cranker.curta.accounts import MAX_ACCOUNT_BYTES, ModelConfig, check_account
from cranker.curta.errors import DecodeError

RUN_TAG = b"CURTARUN"
CORE_TAG = b"CURTAST2"

RUN_HEADER_BYTES = 256
RUN_HEAD_BYTES = 384  # the header, and the working state's own header
RUN_STATE_OFFSET = 104
RUN_SETTLED_OFFSET = 105
RUN_TURNS_OFFSET = 184

MAX_PROMPT_BYTES = 1024
_TOKEN_TEXT_BYTES = 128

_HEADER = struct.Struct("<8x32s32s32sB?H3I9Q2I3Q")
_CORE = struct.Struct("<8s20xI4xI4xII")


class RunState(IntEnum):
    RUNNING = 0
    STARVED = 1
    COMPLETE = 2
    CANCELLED = 3


@dataclass(frozen=True, slots=True)
class RunHead:
    """A run's header, without its prompt, output or activations. Amounts are lamports."""

    opener: Pubkey
    model: Pubkey
    config: Pubkey
    state: RunState
    settled: bool
    protocol_share_bps: int
    max_tokens: int
    temperature_q16: int
    prompt_length: int
    seed: int
    turn_reward: int
    royalty: int
    budget_deposited: int
    budget_remaining: int
    rewards_paid: int
    royalties_accrued: int
    protocol_accrued: int
    turns: int  # landed so far, which is the index that the next turn names
    generated: int
    core_length: int
    opened_slot: int
    last_slot: int
    next_turn_cost: int
    core: bytes = b""  # bytes 256-384; empty if only the header was read

    @property
    def account_bytes(self) -> int:
        return RUN_HEADER_BYTES + self.core_length

    @property
    def ended(self) -> bool:
        return self.state in (RunState.COMPLETE, RunState.CANCELLED)


@dataclass(frozen=True, slots=True)
class Run:
    head: RunHead
    prompt: str
    tokens: tuple[int, ...]  # the output so far
    text: str


def decode_run_head(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> RunHead:
    """Decode the first 256 or 384 bytes of a run; any beyond them are ignored."""
    check_account("Run", data, RUN_TAG, (RUN_HEADER_BYTES, MAX_ACCOUNT_BYTES), owner, program_id)
    opener, model, config, state, *numbers = _HEADER.unpack_from(data)
    if state > max(RunState):
        raise DecodeError(f"a run's state is 0 to {max(RunState)}, not {state}")
    core = bytes(data[RUN_HEADER_BYTES:RUN_HEAD_BYTES]) if len(data) >= RUN_HEAD_BYTES else b""
    fields: tuple[Any, ...] = (RunState(state), *numbers, core)
    return RunHead(Pubkey(opener), Pubkey(model), Pubkey(config), *fields)


def decode_run(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> Run:
    """Decode a whole run account. Text may stop inside a character, which becomes U+FFFD."""
    head = decode_run_head(data, owner=owner, program_id=program_id)
    if len(data) != head.account_bytes or not head.core:
        expected = max(head.account_bytes, RUN_HEAD_BYTES)
        raise DecodeError(f"not a whole Run account: its length is {len(data)}, not {expected}")
    return decode_output(head, data)


def output_bytes(head: RunHead) -> int:
    """How much of the account holds the prompt and the output: the rest is activations."""
    return RUN_HEADER_BYTES + _regions(head.prompt_length, head.max_tokens)[2]


def decode_output(head: RunHead, data: bytes, *, whole_characters: bool = False) -> Run:
    """Decode a run's first `output_bytes`, or more.

    With `whole_characters`, one that a later token will finish is left out of the text.
    """
    tag, prompt_bytes, max_tokens, generated, text_bytes = _CORE.unpack_from(head.core)
    if tag != CORE_TAG:
        raise DecodeError(f"a run's working state has the tag {tag!r}, not {CORE_TAG!r}")
    output, text, end = (RUN_HEADER_BYTES + at for at in _regions(prompt_bytes, max_tokens))
    if end > len(data) or generated > max_tokens or text + text_bytes > end:
        raise DecodeError("a run's prompt and output do not fit its working state")
    utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return Run(
        head,
        prompt=data[RUN_HEAD_BYTES : RUN_HEAD_BYTES + prompt_bytes].decode(errors="replace"),
        tokens=struct.unpack_from(f"<{generated}I", data, output),
        text=utf8.decode(data[text : text + text_bytes], final=not whole_characters),
    )


def least_turn_cost(turn_reward: int, protocol_share_bps: int) -> int:
    """What a turn that completes no token takes from the budget."""
    return turn_reward + turn_reward * protocol_share_bps // 10_000


def run_account_size(config: ModelConfig, prompt_bytes: int, max_tokens: int) -> int:
    """The exact length at which a run's account must be created."""
    if not 0 <= prompt_bytes <= MAX_PROMPT_BYTES:
        raise ValueError(f"a prompt has at most {MAX_PROMPT_BYTES} bytes, not {prompt_bytes}")
    if not 1 <= max_tokens <= config.context_length:
        raise ValueError(f"max_tokens is 1 to {config.context_length}, not {max_tokens}")
    if config.heads < 1:
        raise ValueError("a model has at least one attention head")
    positions = min(config.context_length, prompt_bytes + max_tokens + 1)
    kv_dim = config.dim * config.kv_heads // config.heads
    activations = 4 * config.dim + 2 * config.hidden_dim + config.vocab_size + positions
    cached = 2 * config.layers * positions * kv_dim
    _, _, vectors = _regions(prompt_bytes, max_tokens)
    return RUN_HEADER_BYTES + vectors + activations * 8 + cached * 4


def _regions(prompt_bytes: int, max_tokens: int) -> tuple[int, int, int]:
    """Where the output's ids, its text and the activations start in the working state."""
    prompt_ids = _align8(RUN_HEAD_BYTES - RUN_HEADER_BYTES + prompt_bytes)
    output = _align8(prompt_ids + (prompt_bytes + 2) * 4)
    text = _align8(output + max_tokens * 4)
    return output, text, _align8(text + max_tokens * _TOKEN_TEXT_BYTES)


def _align8(offset: int) -> int:
    return (offset + 7) // 8 * 8
