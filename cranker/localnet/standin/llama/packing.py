"""Turns a checkpoint into the sections of source/llama/layout.h."""

import math
import struct
from array import array
from collections.abc import Iterator
from itertools import accumulate

from cranker.curta.accounts import MAX_SECTIONS
from cranker.localnet.standin.llama.checkpoint import Checkpoint
from cranker.localnet.standin.weights import ModelWeights

_SECTION_BYTES = 2**20  # small, since LiteSVM copies a whole section for each write and turn
_TAG = b"STLLAMA2"
_LAYER = ("attention_norm", "query", "key", "value", "output", "feed_norm", "gate", "up", "down")
_BIAS = 2**15
_MAX_SHIFT = 40
_Q30 = 2**30


def pack(checkpoint: Checkpoint, section_bytes: int = _SECTION_BYTES) -> ModelWeights:
    """A matrix section holds the whole rows that fit in `section_bytes`, or more if it must."""
    rows = list(map(_quantized, _rows_in_order_of_use(checkpoint)))
    least_bytes = sum(map(len, rows)) // (MAX_SECTIONS - 1) + max(map(len, rows))
    section_bytes = max(section_bytes, least_bytes)
    sections = [bytearray()]
    for row in rows:
        if sections[-1] and len(sections[-1]) + len(row) > section_bytes:
            sections.append(bytearray())
        sections[-1] += row
    return ModelWeights(checkpoint.config, (_section_zero(checkpoint), *map(bytes, sections)))


def most_turns(weights: ModelWeights, prompt_bytes: int, max_tokens: int) -> int:
    """A generous bound on a run's turns, for a budget. The true count depends on the tokens."""
    config = weights.config
    passes = min(config.context_length, prompt_bytes + max_tokens + 1)
    weight_units = 4 * sum(map(len, weights.sections[1:])) + 80 * config.vocab_size
    attention_units = config.layers * passes * (17 * config.dim + 64 * config.heads)
    # Two turns in a row have more than one turn's units between them, or run out of sections.
    turns_a_pass = 2 * (weight_units + attention_units) // 1_300_000 + len(weights.sections)
    return passes * turns_a_pass + 1 + prompt_bytes // 32


def _rows_in_order_of_use(checkpoint: Checkpoint) -> Iterator["array[float]"]:
    yield from checkpoint.rows("embedding")
    for layer in range(checkpoint.config.layers):
        for name in _LAYER:
            yield from checkpoint.rows(name, layer)
    yield from checkpoint.rows("final_norm")
    if "classifier" in checkpoint.tensors:
        yield from checkpoint.rows("classifier")


def _quantized(row: "array[float]") -> bytes:
    """Sixteen bits a weight, scaled by the greatest power of two that fits the row."""
    _, exponent = math.frexp(max(max(row), -min(row)) * _BIAS / (_BIAS - 1))
    shift = min(15 - exponent, _MAX_SHIFT)
    scale, middle = 2.0**shift, _BIAS + 0.5
    return array("H", [shift, *[int(weight * scale + middle) for weight in row]]).tobytes()


def _section_zero(checkpoint: Checkpoint) -> bytes:
    config, tokens = checkpoint.config, checkpoint.tokens
    head_size = config.dim // config.heads
    halvings = [round(2 ** (-step / 256) * _Q30) for step in range(257)]
    rotations = [
        round(wave(position / 10_000 ** (pair / head_size)) * _Q30)
        for position in range(config.context_length)
        for pair in range(0, head_size, 2)
        for wave in (math.cos, math.sin)
    ]
    scores = sorted({token.score for token in tokens}, reverse=True)
    ranks = {score: rank for rank, score in enumerate(scores)}
    offsets = accumulate((len(token.text) for token in tokens), initial=0)
    entries = (
        struct.pack("<IHH", offset, len(token.text), ranks[token.score])
        for token, offset in zip(tokens, offsets, strict=False)
    )
    order = sorted(range(len(tokens)), key=lambda token: tokens[token].text)
    return b"".join(
        [
            struct.pack("<8sI257I", _TAG, "classifier" in checkpoint.tensors, *halvings),
            array("i", rotations),
            *entries,
            array("H", order),
            *(token.text for token in tokens),
        ]
    )
