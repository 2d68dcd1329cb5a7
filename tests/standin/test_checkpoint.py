"""Reading llama2.c's files."""

import math
import struct
from dataclasses import astuple, replace

import pytest

from cranker.localnet.standin.llama.checkpoint import CheckpointError, read_checkpoint
from cranker.localnet.standin.llama.seeded import TINY_SHAPE, random_checkpoint
from tests.support.checkpoints import save_checkpoint


@pytest.mark.parametrize("own_classifier", [False, True])
def test_a_checkpoint_reads_with_its_tokenizer_beside_it_or_named(tmp_path, own_classifier):
    checkpoint = random_checkpoint(own_classifier=own_classifier)
    path, tokenizer = save_checkpoint(checkpoint, tmp_path)
    assert read_checkpoint(path) == checkpoint
    tokenizer = tokenizer.rename(tmp_path / "tokenizer.bin")
    assert read_checkpoint(path) == checkpoint
    tokenizer = tokenizer.rename(tmp_path / "elsewhere")
    assert read_checkpoint(path, tokenizer) == checkpoint
    with pytest.raises(CheckpointError, match=r"put tok320\.bin or tokenizer\.bin there"):
        read_checkpoint(path)


def header(**changes):
    return struct.pack("<7i", *astuple(replace(TINY_SHAPE, **changes)))


@pytest.mark.parametrize(
    ("file", "spoil", "words"),
    [
        (0, lambda data: b"", "cut short: it ends inside"),
        (0, lambda data: data[:-1], "cut short: it has 27,067 bytes, .* describes 27,068"),
        (0, lambda data: data + b"\0", "too long"),
        (0, lambda data: header(dim=4_096, heads=64) + data[28:], "too large"),
        (0, lambda data: b"<!DOCTYPE html>" * 9, "no llama2.c checkpoint .* its dimension reads"),
        (0, lambda data: header(heads=3) + data[28:], "heads do not divide"),
        (0, lambda data: b"24ka" + data, "--version 0"),
        (0, lambda data: data[: 99 * 4] + struct.pack("<f", math.nan) + data[400:], "damaged"),
        (0, lambda data: data[:-4] + struct.pack("<f", -math.inf), "damaged"),
        (1, lambda data: data[:-1], "tokenizer .* cut short"),
        (1, lambda data: data + struct.pack("<fi", 0, 0), "320 tokens: it has 321"),
        (1, lambda data: data * 20, "tokenizer .* too long"),
        (1, lambda data: b"<!DOCTYPE html>", "token 0 is malformed"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, file, spoil, words):
    paths = save_checkpoint(random_checkpoint(), tmp_path)
    paths[file].write_bytes(spoil(paths[file].read_bytes()))
    with pytest.raises(CheckpointError, match=words) as raised:
        read_checkpoint(*paths)
    assert str(raised.value).startswith(str(paths[file]))
