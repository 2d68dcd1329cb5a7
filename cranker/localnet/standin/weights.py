"""A model as it is published: its configuration, its sections and their hash."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from cranker.curta import ModelConfig

_SEAL_STEP_BYTES = 65_536


@dataclass(frozen=True)
class ModelWeights:
    config: ModelConfig
    sections: tuple[bytes, ...]

    @cached_property
    def weights_hash(self) -> bytes:
        """What `seal_model` arrives at: a chain of SHA-256 over each section's 64 KiB pieces."""
        running = bytes(32)
        for section in self.sections:
            for start in range(0, len(section), _SEAL_STEP_BYTES):
                piece = section[start : start + _SEAL_STEP_BYTES]
                running = hashlib.sha256(running + piece).digest()
        return running
