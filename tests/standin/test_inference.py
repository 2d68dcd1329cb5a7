"""Real inference on chain, against a floating-point forward pass."""

import random
import struct
from dataclasses import replace

import pytest

from cranker.curta import ModelConfig, ProgramError, RunState
from cranker.localnet.standin import runs
from cranker.localnet.standin.llama.packing import most_turns, pack
from cranker.localnet.standin.llama.seeded import TINY_SHAPE, random_checkpoint
from tests.standin import reference
from tests.standin.bench import Bench
from tests.standin.publisher import Publisher
from tests.standin.telling import Teller

# The rest of 1,400,000 is for the instructions beside a turn, and a margin.
MOST_UNITS = 1_375_000
PROMPT = "a café, 5 €"


@pytest.mark.parametrize(
    ("shape", "own_classifier", "section_bytes", "sections", "tokens"),
    [
        (replace(TINY_SHAPE, context_length=80), True, 10**6, 2, 60),
        (TINY_SHAPE, False, 2_000, 6, 20),
        (ModelConfig(12, 7, 3, 6, 2, 300, 48), True, 1_400, 16, 12),
        (ModelConfig(36, 100, 2, 1, 1, 400, 40), False, 50_000, 3, 20),
        (ModelConfig(64, 172, 5, 8, 4, 512, 512), True, 200_000, 4, 2),
    ],
    ids=["one section", "shared classifier", "grouped heads", "one head", "full turns"],
)
@pytest.mark.parametrize(("prompt", "temperature"), [("", 0), (PROMPT, 0.9)], ids=["best", "drawn"])
def test_the_chain_tells_what_floating_point_tells(
    shape, own_classifier, section_bytes, sections, tokens, prompt, temperature
):
    checkpoint = random_checkpoint(shape, seed=sections, own_classifier=own_classifier)
    weights = pack(checkpoint, section_bytes)
    told = Teller(weights).tell(prompt, tokens, temperature, seed=7)
    expected = reference.generate(checkpoint, prompt, tokens, temperature, 7, told.run.tokens)
    assert (len(weights.sections), len(expected)) == (sections, tokens)
    assert list(told.run.tokens) == expected
    assert [token for event in told.events for token in event.tokens] == expected
    last_given = reference.encode(checkpoint, prompt)[-1]
    assert told.run.text == reference.decode(checkpoint, last_given, expected)
    assert told.run.head.royalties_accrued == 1_000 * tokens
    assert max(told.units) < MOST_UNITS
    assert len(told.units) <= most_turns(weights, len(prompt.encode()), tokens)


def test_a_run_ends_early_on_a_stop_token_or_a_full_context():
    checkpoint = random_checkpoint(replace(TINY_SHAPE, vocab_size=5, context_length=8))
    told = Teller(pack(checkpoint)).tell("", 8, temperature=50, seed=1)
    assert list(told.run.tokens) == reference.generate(checkpoint, "", 8, 50, seed=1)
    assert len(told.run.tokens) < 8

    teller = Teller(pack(random_checkpoint(replace(TINY_SHAPE, context_length=8))))
    # The start token and a space come first, and no digit merges.
    lengths = [len(teller.tell("1" * digits, 8).run.tokens) for digits in (4, 6, 7)]
    assert lengths == [3, 1, 0]


@pytest.mark.parametrize(
    "shape",
    [
        ModelConfig(2, 1, 1, 1, 1, 4_000, 2_048),
        ModelConfig(32, 1, 1, 1, 1, 300, 2_048),
        ModelConfig(2, 1, 64, 1, 1, 300, 1_100),
        ModelConfig(2, 16_384, 1, 1, 1, 300, 2_048),
    ],
    ids=["vocabulary", "attention", "layers", "hidden"],
)
def test_no_turn_passes_the_limit_at_the_far_end_of_a_context(shape):
    teller = Teller(pack(random_checkpoint(shape)))
    teller.open("", shape.context_length, temperature=1)
    teller.turn()
    teller.skip_to(shape.context_length - 1)
    assert max(teller.finish().units) < MOST_UNITS


def test_the_longest_prompt_is_tokenized_across_turns_as_llama2_c_would():
    checkpoint = random_checkpoint(replace(TINY_SHAPE, vocab_size=2_000, context_length=1_100))
    pieces = [token.text.decode() for token in checkpoint.tokens[259:]] + ["€", "\n"]
    prompt = (
        "".join(random.Random(0).choices(pieces, k=600)).encode()[:1_024].decode(errors="ignore")
    )
    expected = reference.encode(checkpoint, prompt)
    teller = Teller(pack(checkpoint))
    teller.open(prompt, 1)
    assert max(teller.turn().compute_units_consumed() for _ in range(32)) < MOST_UNITS
    ids = struct.unpack_from(f"<{len(expected)}I", teller.bench.data(), 384 + 1_024)
    assert list(ids) == expected


def test_a_turn_that_may_end_a_token_reserves_its_royalty_and_starves_without_it():
    teller = Teller(pack(random_checkpoint()))
    teller.open("", 1, budget=2 * runs.turn_cost(20_000))
    teller.turn(), teller.turn()
    head = teller.bench.head()
    assert (head.state, head.turns) == (RunState.STARVED, 1)
    teller.bench.fund(head.next_turn_cost - head.budget_remaining)
    head = teller.finish().run.head
    assert (head.generated, head.budget_remaining) == (1, 0)


def swap(data, at, new):
    return data[:at] + new + data[at + len(new) :]


ENTRIES = 1_040 + 4 * 64 * 4
ORDER = ENTRIES + 8 * 320


@pytest.mark.parametrize(
    "spoil",
    [
        lambda zero, rows: (zero, rows[:-18]),
        lambda zero, rows: (zero, rows[:20], rows[20:]),
        lambda zero, rows: (zero[:ORDER], rows),
        lambda zero, rows: (swap(zero, ENTRIES, b"\xff\xff"), rows),
        lambda zero, rows: (swap(zero, ORDER, b"\xff\xff"), rows),
        lambda zero, rows: (swap(zero, ORDER, zero[ORDER + 200 : ORDER + 202]), rows),
    ],
    ids=["row missing", "row cut", "tables cut", "text outside", "no such token", "out of order"],
)
def test_sections_that_make_no_model_cannot_be_sealed(spoil):
    weights = pack(random_checkpoint())
    spoiled = replace(weights, sections=spoil(*weights.sections))
    assert Publisher(Bench("quick"), spoiled).publish() == ProgramError.INVALID_WEIGHTS
