"""The synthetic walk (source/synthetic.h) in Python, for rivals and tests, never the daemon."""

import struct
from typing import NamedTuple

from solders.instruction import Instruction
from solders.pubkey import Pubkey

from cranker import curta
from cranker.localnet.standin.models import StandinModel
from cranker.localnet.standin.program import PROGRAM_ID

PROMPT_BYTES_PER_PASS = 64

# Offsets in the working state of (pass, step, token), by rule. Rule 1 counts its steps down.
_CURSOR_OFFSETS = ((8, 12, 16), (124, 56, 32))
_GOLDEN = 0x9E3779B97F4A7C15
_U64 = 2**64 - 1


class Cursor(NamedTuple):
    passes: int = 0
    step: int = 0
    token: int = 1


def write_cursor(model: StandinModel, core: bytearray, cursor: Cursor) -> None:
    for offset, value in zip(_CURSOR_OFFSETS[model.rule], _as_stored(model, cursor), strict=True):
        struct.pack_into("<I", core, offset, value)


def upcoming_sections(
    model: StandinModel, run_data: bytes, count: int, *, version: int = 1
) -> list[tuple[int, ...]]:
    """Section numbers for the run's next `count` turns, or as many as it has left.

    The first 384 bytes of the run are enough.
    """
    head = curta.decode_run_head(run_data[: curta.RUN_HEAD_BYTES])
    stored = (struct.unpack_from("<I", head.core, at)[0] for at in _CURSOR_OFFSETS[model.rule])
    passes, step, token = _as_stored(model, Cursor(*stored))
    last_pass = head.prompt_length // PROMPT_BYTES_PER_PASS + head.max_tokens
    walk: list[tuple[int, ...]] = []
    while len(walk) < count and passes < last_pass:
        walk.append(_sections_at(model, step, token, version))
        step += 1
        if step == model.turns_per_token:
            token = _scramble(head.seed ^ passes << 32 ^ token) % model.config.vocab_size
            passes, step = passes + 1, 0
    return walk


def upcoming_turns(
    model: StandinModel,
    run: Pubkey,
    run_data: bytes,
    count: int,
    *,
    cranker: Pubkey,
    nonce: int = 0,
    version: int = 1,
) -> list[Instruction]:
    """The instructions for `upcoming_sections`."""
    first_turn = curta.decode_run_head(run_data[: curta.RUN_HEAD_BYTES]).turns
    walk = upcoming_sections(model, run_data, count, version=version)
    return [
        curta.turn_instruction(
            PROGRAM_ID,
            cranker=cranker,
            run=run,
            model=model.address,
            metadata=model.metadata,
            weights=[model.sections[number] for number in sections],
            expected_turn=turn,
            nonce=nonce,
        )
        for turn, sections in enumerate(walk, first_turn)
    ]


def _as_stored(model: StandinModel, cursor: Cursor) -> Cursor:
    """Turns steps done into steps left under rule 1, and so is its own inverse."""
    return cursor._replace(step=model.turns_per_token - cursor.step) if model.rule else cursor


def _sections_at(model: StandinModel, step: int, token: int, version: int) -> tuple[int, ...]:
    matrices, turns = len(model.matrix_bytes), model.turns_per_token - 1
    places = [token]
    if step:
        places = list(range((step - 1) * matrices // turns, (step * matrices - 1) // turns + 1))
        if model.rule:
            places = [token - place for place in places]
    return tuple(1 + (place + version - 1) % matrices for place in places)


def _scramble(value: int) -> int:
    value = (value + 1) * _GOLDEN & _U64
    return ((value ^ value >> 29) * _GOLDEN & _U64) >> 32
