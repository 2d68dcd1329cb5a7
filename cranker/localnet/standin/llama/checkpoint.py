"""llama2.c's float checkpoints and their tokenizers."""

import math
import struct
from array import array
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from cranker.curta import ModelConfig
from cranker.curta.accounts import MAX_NAME_BYTES

MAX_TOKEN_BYTES = 128
# Packed, this is 64 MiB: all that a transaction may load, and as much as a localnet keeps at hand.
MAX_CHECKPOINT_BYTES = 128 * 2**20

_HEADER = struct.Struct("<7i")
_TOKEN = struct.Struct("<fi")
_LATER_FORMATS = struct.pack("<I", 0x616B3432)


class CheckpointError(ValueError):
    """A checkpoint or a tokenizer that cannot be used. The message names the file and the cause."""


class Token(NamedTuple):
    text: bytes
    score: float  # of the merge that makes it; the highest goes first


class Tensor(NamedTuple):
    layers: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    tensors: dict[str, "array[float]"]  # flat, by the names of `tensor_shapes`
    tokens: tuple[Token, ...]

    def rows(self, name: str, layer: int = 0) -> list["array[float]"]:
        _, rows, columns = tensor_shapes(self.config, own_classifier=True)[name]
        values, first = self.tensors[name], layer * rows
        return [values[row * columns : (row + 1) * columns] for row in range(first, first + rows)]


def tensor_shapes(config: ModelConfig, *, own_classifier: bool) -> dict[str, Tensor]:
    """In the order of the file. Without a classifier of its own a model uses its embedding."""
    dim, hidden, layers = config.dim, config.hidden_dim, config.layers
    head_size = dim // config.heads
    shapes = {
        "embedding": Tensor(1, config.vocab_size, dim),
        "attention_norm": Tensor(layers, 1, dim),
        "query": Tensor(layers, dim, dim),
        "key": Tensor(layers, config.kv_heads * head_size, dim),
        "value": Tensor(layers, config.kv_heads * head_size, dim),
        "output": Tensor(layers, dim, dim),
        "feed_norm": Tensor(layers, 1, dim),
        "gate": Tensor(layers, hidden, dim),
        "down": Tensor(layers, dim, hidden),
        "up": Tensor(layers, hidden, dim),
        "final_norm": Tensor(1, 1, dim),
        "unused_rotations": Tensor(1, config.context_length, head_size),
    }
    return shapes | ({"classifier": shapes["embedding"]} if own_classifier else {})


def read_checkpoint(path: Path, tokenizer: Path | None = None) -> Checkpoint:
    """The header and the file's size are judged before any weight is read."""
    size = _size_of(path)
    with path.open("rb") as file:
        config, own_classifier = _read_header(path, file.read(_HEADER.size))
        shapes = tensor_shapes(config, own_classifier=own_classifier)
        expected = _HEADER.size + 4 * sum(map(math.prod, shapes.values()))
        if expected > MAX_CHECKPOINT_BYTES:
            raise CheckpointError(
                f"{path} is too large: its header describes {expected:,} bytes, and the localnet "
                f"takes {MAX_CHECKPOINT_BYTES:,}"
            )
        if size != expected:
            fault = "is cut short" if size < expected else "is too long"
            raise CheckpointError(
                f"{path} {fault}: it has {size:,} bytes, and its header describes {expected:,}"
            )
        tokens = _read_tokenizer(tokenizer or _tokenizer_beside(path, config), config.vocab_size)
        tensors = {name: array("f", file.read(4 * math.prod(of))) for name, of in shapes.items()}
    del tensors["unused_rotations"]
    for name, values in tensors.items():
        # The sum is NaN if any weight is, which `min` and `max` can miss.
        if math.isnan(sum(values)) or max(max(values), -min(values)) >= 2**15 - 1:
            raise CheckpointError(f"{path} is damaged: a weight of its {name} is NaN or enormous")
    return Checkpoint(config, tensors, tokens)


def model_name(path: Path) -> str:
    """A checkpoint's file name, cut to fit a model's name."""
    return path.stem.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore")


def _size_of(path: Path) -> int:
    if not path.is_file():
        raise CheckpointError(f"{path} is not a file" if path.exists() else f"{path} is missing")
    return path.stat().st_size


def _read_header(path: Path, header: bytes) -> tuple[ModelConfig, bool]:
    if len(header) < _HEADER.size:
        raise CheckpointError(f"{path} is cut short: it ends inside a checkpoint's header")
    if header.startswith(_LATER_FORMATS):
        raise CheckpointError(f"{path} is in a later llama2.c format: export it with --version 0")
    dim, hidden, layers, heads, kv_heads, vocab, context = _HEADER.unpack(header)
    config = ModelConfig(dim, hidden, layers, heads, kv_heads, abs(vocab), context)
    if fault := _unsupported(config):
        raise CheckpointError(f"{path} is no llama2.c checkpoint that the localnet runs: {fault}")
    return config, vocab < 0


def _unsupported(config: ModelConfig) -> str | None:
    """The ranges of `is_supported` in source/models.h."""
    for name, value, least, most in (
        ("dimension", config.dim, 2, 4_096),
        ("hidden dimension", config.hidden_dim, 1, 16_384),
        ("layer count", config.layers, 1, 64),
        ("head count", config.heads, 1, config.dim),
        ("key and value head count", config.kv_heads, 1, config.heads),
        ("vocabulary", config.vocab_size, 3, 65_535),
        ("context", config.context_length, 1, 2_048),
    ):
        if not least <= value <= most:
            return f"its {name} reads {value:,}, not {least} to {most:,}"
    if config.dim % (2 * config.heads) or config.heads % config.kv_heads:
        return "its heads do not divide evenly"
    if config.context_length * config.dim // config.heads > 65_536:
        return "its context times a head's size is above 65,536"
    return None


def _tokenizer_beside(checkpoint: Path, config: ModelConfig) -> Path:
    names = (f"tok{config.vocab_size}.bin", "tokenizer.bin")
    for name in names:
        if (path := checkpoint.with_name(name)).exists():
            return path
    raise CheckpointError(
        f"no tokenizer is beside {checkpoint}: put {' or '.join(names)} there, or give --tokenizer"
    )


def _read_tokenizer(path: Path, vocab_size: int) -> tuple[Token, ...]:
    wrong = f"{path} is not a llama2.c tokenizer for this model's {vocab_size:,} tokens"
    if _size_of(path) > 4 + vocab_size * (_TOKEN.size + MAX_TOKEN_BYTES):
        raise CheckpointError(f"{wrong}: it is too long")
    data, at = path.read_bytes(), 4  # past the longest token's length
    tokens: list[Token] = []
    while at + _TOKEN.size <= len(data):
        score, length = _TOKEN.unpack_from(data, at)
        if not 0 <= length <= MAX_TOKEN_BYTES or math.isnan(score):
            raise CheckpointError(f"{wrong}: token {len(tokens)} is malformed")
        at += _TOKEN.size + length
        tokens.append(Token(data[at - length : at], score))
    if at != len(data):
        raise CheckpointError(f"{wrong}: it is cut short")
    if len(tokens) != vocab_size:
        raise CheckpointError(f"{wrong}: it has {len(tokens):,}")
    return tuple(tokens)
