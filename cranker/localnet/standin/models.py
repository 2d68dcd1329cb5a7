"""Config and sealed stand-in models, as accounts ready to be placed on a cluster."""

import random
import struct
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from solders.account import Account
from solders.pubkey import Pubkey

from cranker import curta
from cranker.curta import ModelConfig
from cranker.localnet.standin.program import AUTHORITY, PROGRAM_ID, exempt_account, known_keypair
from cranker.localnet.standin.weights import ModelWeights

REFERENCE_REWARD = 20_000
PROTOCOL_SHARE_BPS = 500
FULL_TURN_UNITS = 1_360_000

_LEAST_SECTION_BYTES = 2_048
_CHUNK_BYTES = 800

# A token picks one of four phrases from the row for its place in the sentence.
_PHRASES = (
    (" there was", " there lived", " we met", " they found"),
    (" a little", " a brave", " a sleepy", " a clever"),
    (" fox", " robot", " girl", " dragon"),
    (" who loved", " who painted", " who counted", " who followed"),
    (" the stars", " red boats", " every puddle", " old bridges"),
    (" all day.", " at night.", " in the rain.", " with a friend."),
    (" One", " The next", " That same", " One bright"),
    (" morning", " evening", " winter", " summer"),
)


@dataclass(frozen=True)
class StandinModel:
    """A model's shape, and how the program behaves on it. Every address follows from the name.

    Make another with `dataclasses.replace(standin_model("quick"), name=..., rule=1)`.
    """

    name: str
    config: ModelConfig
    matrix_bytes: tuple[int, ...]
    turns_per_token: int
    rule: int = 0  # Which walk, cursor layout and error for a future turn: 0 or 1.
    turn_units: int = FULL_TURN_UNITS
    small_one_in: int = 0  # About one turn in this many is small. Zero: none.
    failing_turn: int = 0  # Counted from one, this turn always gives CoreError. Zero: none.
    pays: bool = True  # False: the run and the event report a reward that the signer never gets.
    light: bool = False  # Its turns cost their units, and next to no time.
    stretch_turns: int = 0  # Turns change size this often, from 5% of `turn_units` to all.
    royalty: int = 1_000
    metadata_bytes: int = 4_096

    def __post_init__(self) -> None:
        if not 1 <= len(self.matrix_bytes) < self.turns_per_token:
            raise ValueError("a model needs a matrix section, and more turns a token than sections")
        if min(self.section_bytes) < _LEAST_SECTION_BYTES:
            raise ValueError(f"a stand-in section has at least {_LEAST_SECTION_BYTES} bytes")

    @property
    def section_bytes(self) -> tuple[int, ...]:
        return (self.metadata_bytes, *self.matrix_bytes)

    @cached_property
    def address(self) -> Pubkey:
        return known_keypair(f"model {self.name}").pubkey()

    @cached_property
    def sections(self) -> tuple[Pubkey, ...]:
        """The weight accounts by section number: the metadata, then the matrices."""
        numbers = range(len(self.section_bytes))
        return tuple(known_keypair(f"section {n} of {self.name}").pubkey() for n in numbers)

    @property
    def metadata(self) -> Pubkey:
        return self.sections[0]

    def weights(self) -> ModelWeights:
        """What a publisher would upload: the recipe, and noise seeded by the name."""
        noise = random.Random(self.name)
        contents = [noise.randbytes(length) for length in self.section_bytes]
        recipe = self._recipe()
        contents[0] = recipe + contents[0][len(recipe) :]
        return ModelWeights(self.config, tuple(contents))

    def accounts(self) -> dict[Pubkey, Account]:
        """The Model, its vault and its weight accounts."""
        weights = self.weights()
        vault, bump = _derive(b"model-vault", bytes(self.address))
        return {
            self.address: exempt_account(self._model_data(vault, bump, weights.weights_hash)),
            vault: exempt_account(curta.MODEL_VAULT_TAG),
            **{
                address: exempt_account(self._weights_data(number, weights.sections[number]))
                for number, address in enumerate(self.sections)
            },
        }

    def _recipe(self) -> bytes:
        """The `Recipe` of source/synthetic.h."""
        behaviour = (self.turn_units, self.small_one_in, self.failing_turn, self.pays, self.light)
        numbers = (self.rule, self.turns_per_token, *behaviour, self.stretch_turns)
        phrases = (struct.pack("24p", phrase.encode()) for row in _PHRASES for phrase in row)
        return struct.pack("<8I", *numbers) + b"".join(phrases)

    def _model_data(self, vault: Pubkey, bump: int, weights_hash: bytes) -> bytes:
        data = bytearray(curta.MODEL_BYTES)
        name = self.name.encode()
        data[:72] = curta.MODEL_TAG + bytes(AUTHORITY.pubkey()) + bytes(vault)
        struct.pack_into("<8I?B", data, 72, *astuple(self.config), len(self.sections), True, bump)
        total_bytes = sum(self.section_bytes)
        struct.pack_into("<Q32s32sQ", data, 120, self.royalty, *[weights_hash] * 2, total_bytes)
        struct.pack_into("<I64s", data, 232, len(name), name)
        for number, length in enumerate(self.section_bytes):
            address = bytes(self.sections[number])
            struct.pack_into("<32sQQ", data, 512 + 48 * number, address, length, length)
        return bytes(data)

    def _weights_data(self, number: int, content: bytes) -> bytes:
        chunks = -(-len(content) // _CHUNK_BYTES)
        bitmap = ((1 << chunks) - 1).to_bytes(1_984, "little")
        header = struct.pack("<8s32sI20x", curta.WEIGHTS_TAG, bytes(self.address), number)
        return header + bitmap + content


_SMALL = ModelConfig(64, 172, 5, 8, 4, 512, 512)
_QUICK = StandinModel(
    "quick", ModelConfig(8, 16, 1, 2, 2, 64, 512), (4_096,) * 3, 6, turn_units=50_000
)
MODELS = {
    model.name: model
    for model in (
        StandinModel("stories260K", _SMALL, (300_000,), 5, rule=1, small_one_in=12),
        StandinModel(
            "stories15M",
            ModelConfig(288, 768, 6, 6, 6, 32_000, 256),
            (10_000_000, 3_200_000, 3_200_000),
            173,
            small_one_in=12,
            metadata_bytes=500_000,
        ),
        StandinModel("sections40", _SMALL, (16_384,) * 40, 98, rule=1, small_one_in=12),
        StandinModel("sections63", _SMALL, (4_096,) * 63, 102, rule=1),
        StandinModel("small-turns", _SMALL, (16_384,) * 3, 24, turn_units=200_000),
        StandinModel("fails-at-6", _SMALL, (16_384,) * 3, 12, failing_turn=6),
        StandinModel("never-pays", _SMALL, (16_384,) * 3, 12, pays=False),
        _QUICK,
        replace(_QUICK, name="quick-rule1", rule=1),
    )
}


def standin_model(name: str) -> StandinModel:
    if name not in MODELS:
        raise ValueError(f"no stand-in model is named {name!r}; there are {', '.join(MODELS)}")
    return MODELS[name]


def config_accounts(
    turn_reward: int = REFERENCE_REWARD, protocol_share_bps: int = PROTOCOL_SHARE_BPS
) -> dict[Pubkey, Account]:
    """Config and the FeeVault."""
    config, config_bump = _derive(b"config")
    vault, vault_bump = _derive(b"fee")
    rates = struct.pack("<QHBB44x", turn_reward, protocol_share_bps, config_bump, vault_bump)
    return {
        config: exempt_account(curta.CONFIG_TAG + bytes(AUTHORITY.pubkey()) + bytes(vault) + rates),
        vault: exempt_account(curta.FEE_VAULT_TAG),
    }


def _derive(*seeds: bytes) -> tuple[Pubkey, int]:
    return Pubkey.find_program_address(seeds, PROGRAM_ID)
