"""Seeded random Llamas: all the work of a trained model, and none of the sense."""

import math
import random
import string
from array import array

from cranker.curta import ModelConfig
from cranker.localnet.standin.llama.checkpoint import Checkpoint, Token, tensor_shapes

TINY_SHAPE = ModelConfig(8, 20, 2, 2, 1, 320, 64)
STORIES_260K_SHAPE = ModelConfig(64, 172, 5, 8, 4, 512, 512)


def random_checkpoint(
    config: ModelConfig = TINY_SHAPE, seed: int = 0, *, own_classifier: bool = True
) -> Checkpoint:
    dice = random.Random(seed)
    shapes = tensor_shapes(config, own_classifier=own_classifier)
    del shapes["unused_rotations"]
    tensors = {}
    for name, shape in shapes.items():
        mean, spread = (1, 0.2) if name.endswith("norm") else (0, 2 / math.sqrt(shape.columns))
        tensors[name] = array("f", [dice.gauss(mean, spread) for _ in range(math.prod(shape))])
    if own_classifier:
        # The stop tokens, 1 and 2, get a logit of zero, so that at temperature 0 it goes on.
        tensors["classifier"][config.dim : 3 * config.dim] = array("f", [0] * 2 * config.dim)
    return Checkpoint(config, tensors, _random_tokens(config.vocab_size, dice))


def _random_tokens(vocab_size: int, dice: random.Random) -> tuple[Token, ...]:
    """As llama2.c lays them out: three marks and the 256 bytes, then letters and their merges."""
    marks = [b"<unk>", b"\n<s>\n", b"\n</s>\n", *(b"<0x%02X>" % byte for byte in range(256))]
    pieces = [letter.encode() for letter in " é" + string.ascii_lowercase]
    seen = set(pieces)
    while len(marks) + len(pieces) < vocab_size:
        merged = dice.choice(pieces) + dice.choice(pieces)
        if merged not in seen and len(merged) <= 16:
            seen.add(merged)
            pieces.append(merged)
    return tuple(Token(text, -dice.randrange(50)) for text in (marks + pieces)[:vocab_size])
