"""A model to publish: its keys, its chunks and its instructions. No I/O."""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from dataclasses import astuple

from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.curta import instructions as build
from cranker.curta.accounts import (
    MAX_SECTION_BYTES,
    MAX_SECTIONS,
    MODEL_BYTES,
    WEIGHTS_HEADER_BYTES,
    WEIGHTS_TAG,
    Model,
    ModelConfig,
)
from cranker.curta.client.drafts import Draft, creation

CHUNK_BYTES = 800
BITMAP_OFFSET = 64

_SEAL_STEP_BYTES = 65_536
_SEAL_STEP_ENTRIES = 512  # of the tokenizer, in section zero


def check_lengths(lengths: Sequence[int]) -> None:
    if not 2 <= len(lengths) <= MAX_SECTIONS:
        raise ValueError(f"a model has 2 to {MAX_SECTIONS} sections, not {len(lengths)}")
    for number, length in enumerate(lengths):
        if not 1 <= length <= MAX_SECTION_BYTES:
            raise ValueError(
                f"a section has 1 to {MAX_SECTION_BYTES:,} bytes, but section {number} has "
                f"{length:,}"
            )


class Upload:
    def __init__(
        self,
        program_id: Pubkey,
        publisher: Keypair,
        name: str,
        config: ModelConfig,
        sections: Sequence[bytes],
        weights_hash: bytes,
        royalty: int,
    ) -> None:
        check_lengths([len(section) for section in sections])
        self.program_id = program_id
        self.publisher = publisher
        self.sections = sections
        self.royalty = royalty
        self._vocab_size = config.vocab_size
        # Changing this would strand every upload that is under way. The royalty is left out,
        # since it can be set later.
        identity = ["curta model 1", str(program_id), name.encode().hex(), weights_hash.hex()]
        identity += map(str, astuple(config))
        identity += (hashlib.sha256(section).hexdigest() for section in sections)
        self._model_key, *self._weight_keys = (
            Keypair.from_seed(
                hmac.digest(publisher.secret(), f"{' '.join(identity)} {n}".encode(), "sha256")
            )
            for n in range(1 + len(sections))
        )
        self.model = self._model_key.pubkey()
        self.weights = [key.pubkey() for key in self._weight_keys]
        self._create_model = build.create_model_instruction(
            program_id,
            publisher=publisher.pubkey(),
            model=self.model,
            royalty=royalty,
            config=config,
            name=name,
            weights_hash=weights_hash,
            sections=list(zip(self.weights, map(len, sections), strict=True)),
        )

    def account_bytes(self, section: int) -> int:
        return WEIGHTS_HEADER_BYTES + len(self.sections[section])

    def missing_chunks(self, section: int, header: bytes = b"") -> list[int]:
        written = int.from_bytes(header[BITMAP_OFFSET:WEIGHTS_HEADER_BYTES], "little")
        return [chunk for chunk in range(self._chunks(section)) if not written >> chunk & 1]

    def chunk(self, section: int, number: int) -> bytes:
        return bytes(self.sections[section][number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES])

    def written_account(self, section: int) -> bytes:
        """A weight account's data once every chunk is in."""
        names = WEIGHTS_TAG + bytes(self.model) + section.to_bytes(4, "little")
        bitmap = (1 << self._chunks(section)) - 1
        return (
            names.ljust(BITMAP_OFFSET, b"\0")
            + bitmap.to_bytes(WEIGHTS_HEADER_BYTES - BITMAP_OFFSET, "little")
            + self.sections[section]
        )

    def create_model(self, rent: int) -> Draft:
        payer = self.publisher.pubkey()
        steps = creation(payer, self.model, rent, MODEL_BYTES, self.program_id)
        return Draft([*steps, self._create_model], [self.publisher, self._model_key])

    def create_weights(self, section: int, rent: int, chunks: Sequence[int]) -> Draft:
        address, data_bytes = self.weights[section], self.account_bytes(section)
        steps = creation(self.publisher.pubkey(), address, rent, data_bytes, self.program_id)
        steps += self.write(section, chunks).instructions
        return Draft(steps, [self.publisher, self._weight_keys[section]])

    def write(self, section: int, chunks: Sequence[int]) -> Draft:
        writes = [
            build.write_weights_instruction(
                self.program_id,
                publisher=self.publisher.pubkey(),
                model=self.model,
                weights=self.weights[section],
                section=section,
                offset=chunk * CHUNK_BYTES,
                chunk=self.chunk(section, chunk),
            )
            for chunk in chunks
        ]
        return Draft(writes, [self.publisher])

    def seal_steps(self, model: Model | None) -> Iterator[Instruction]:
        """The steps that are likely left. The protocol does not fix their order; simulate them."""
        step, section, offset = (
            (model.seal_step, model.seal_section, model.seal_offset) if model else (0, 0, 0)
        )
        entries_left = self._vocab_size - (model.tokenizer_cursor if model else 0)
        # A program that has hashed everything may still be checking the tokenizer.
        section = section if section < len(self.sections) else 0
        for number in range(section, len(self.sections)):
            left = len(self.sections[number]) - (offset if number == section else 0)
            checks = -(-entries_left // _SEAL_STEP_ENTRIES) if number == 0 else 0
            for _ in range(max(1, checks, -(-left // _SEAL_STEP_BYTES))):
                yield build.seal_model_instruction(
                    self.program_id,
                    publisher=self.publisher.pubkey(),
                    model=self.model,
                    weights=self.weights[number],
                    expected_step=step,
                )
                step += 1

    def set_royalty(self) -> Instruction:
        return build.set_royalty_instruction(
            self.program_id,
            publisher=self.publisher.pubkey(),
            model=self.model,
            royalty=self.royalty,
        )

    def _chunks(self, section: int) -> int:
        return -(-len(self.sections[section]) // CHUNK_BYTES)
