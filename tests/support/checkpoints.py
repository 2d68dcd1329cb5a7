"""Writes a checkpoint as llama2.c's export does."""

import struct
from dataclasses import astuple, replace


def save_checkpoint(checkpoint, folder):
    """Returns the paths of the checkpoint and of its tokenizer."""
    config, tensors = checkpoint.config, checkpoint.tensors
    sign = -1 if "classifier" in tensors else 1
    names = "embedding attention_norm query key value output feed_norm gate down up final_norm"
    path, tokenizer = folder / "model.bin", folder / f"tok{config.vocab_size}.bin"
    path.write_bytes(
        struct.pack("<7i", *astuple(replace(config, vocab_size=sign * config.vocab_size)))
        + b"".join(tensors[name] for name in names.split())
        + bytes(4 * config.context_length * config.dim // config.heads)
        + bytes(tensors.get("classifier", b""))
    )
    entries = (struct.pack("<fi", score, len(text)) + text for text, score in checkpoint.tokens)
    tokenizer.write_bytes(struct.pack("<i", 16) + b"".join(entries))
    return path, tokenizer
