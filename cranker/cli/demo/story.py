"""The demo's `--model` options, checked before any cluster starts."""

from dataclasses import dataclass
from pathlib import Path

from cranker.curta import run_account_size
from cranker.curta.accounts import MAX_ACCOUNT_BYTES
from cranker.curta.client.quotes import prompt_length
from cranker.localnet.standin.llama.checkpoint import model_name, read_checkpoint
from cranker.localnet.standin.llama.packing import most_turns, pack
from cranker.localnet.standin.models import REFERENCE_REWARD
from cranker.localnet.standin.runs import PROMPT, turn_cost
from cranker.localnet.standin.weights import ModelWeights

ROYALTY_LAMPORTS = 1_000
_USUAL_TOKENS = 200


@dataclass(frozen=True)
class Story:
    model_name: str
    weights: ModelWeights
    prompt: str
    max_tokens: int
    temperature: float

    @property
    def budget_lamports(self) -> int:
        turns = most_turns(self.weights, len(self.prompt.encode()), self.max_tokens)
        return turns * turn_cost(REFERENCE_REWARD + ROYALTY_LAMPORTS)


def prepare_story(
    path: Path,
    tokenizer: Path | None,
    prompt: str | None,
    max_tokens: int | None,
    temperature: float | None,
) -> Story:
    """Raises ValueError or OSError, with the cause."""
    prompt = PROMPT if prompt is None else prompt
    prompt_bytes = prompt_length(prompt)
    if not 0 <= (temperature or 0) <= 100:
        raise ValueError(f"--temperature is 0 to 100, not {temperature}")
    checkpoint = read_checkpoint(path, tokenizer)
    context = checkpoint.config.context_length
    max_tokens = max_tokens or min(_USUAL_TOKENS, context)
    if max_tokens > context:
        raise ValueError(f"--max-tokens is at most this model's context, {context:,}")
    if run_account_size(checkpoint.config, prompt_bytes, max_tokens) > MAX_ACCOUNT_BYTES:
        raise ValueError("this run would not fit an account: lower --max-tokens or cut the prompt")
    return Story(model_name(path), pack(checkpoint), prompt, max_tokens, temperature or 0)
