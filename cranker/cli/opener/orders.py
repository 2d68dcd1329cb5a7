"""What an opener asks for, and its quote."""

import secrets
from dataclasses import asdict, dataclass

import typer
from solders.pubkey import Pubkey

from cranker.cli.names import model_named
from cranker.cli.printing import sol
from cranker.cli.session import print_json
from cranker.curta import Model
from cranker.curta.client import Client, Quote
from cranker.curta.client.quotes import prompt_length
from cranker.model.words import plural
from cranker.telemetry.text import inert

_USUAL_TOKENS = 100


@dataclass(frozen=True, slots=True)
class Order:
    model: str
    prompt: str
    max_tokens: int | None
    temperature: float
    seed: int | None


@dataclass(frozen=True, slots=True)
class Quoted:
    """An order with its defaults filled in."""

    model: Model
    prompt: str
    max_tokens: int
    seed: int
    quote: Quote

    @property
    def rates(self) -> str:
        return (
            f"{self.quote.turn_reward:,} lamports a turn and {self.quote.royalty:,} a token, with "
            f"a protocol share of {self.quote.protocol_share_bps / 100:g}%"
        )

    def words(self, address: Pubkey) -> str:
        quote = self.quote
        lines = [
            f"run of up to {plural(self.max_tokens, 'token')} on {inert(self.model.name)} "
            f"({address}).",
            f"It costs {self.rates}.",
        ]
        if quote.cost is not None:
            work = f"{plural(quote.tokens or 0, 'token')} in {plural(quote.turns or 0, 'turn')}"
            lines.append(f"Played here, it made {work}, for {quote.cost:,} lamports.")
        if quote.tokens == 0:
            lines.append(why_no_tokens(self.model, prompt_length(self.prompt)))
        return "\n".join(lines)


async def quoted(client: Client, address: Pubkey, order: Order, *, rehearse: bool) -> Quoted:
    model = await client.get_model(address)
    max_tokens = order.max_tokens or min(_USUAL_TOKENS, model.config.context_length)
    seed = secrets.randbits(32) if order.seed is None else order.seed
    if rehearse and model.sealed:
        size = f"{model.weight_bytes:,} bytes"
        typer.echo(f"Downloading the model's {size} to play the run here.", err=True)
    quote = await client.quote(
        address,
        order.prompt,
        max_tokens=max_tokens,
        temperature=order.temperature,
        seed=seed,
        rehearse=rehearse,
    )
    return Quoted(model, order.prompt, max_tokens, seed, quote)


async def print_quote(order: Order, as_json: bool, client: Client) -> None:
    address = await model_named(client, order.model)
    found = await quoted(client, address, order, rehearse=True)
    quote = found.quote
    if as_json:
        print_json({"model": address, "seed": found.seed, **asdict(quote)})
        return
    budget = "unknown" if quote.budget is None else f"{sol(quote.budget)} SOL"
    if quote.cost is None:
        budget += f", with no rehearsal: {quote.unrehearsed}"
    elif order.temperature:
        budget += f", with --seed {found.seed}"
    typer.echo(f"A {found.words(address)}\nBudget: {budget}")
    typer.echo(f"Rent: {sol(quote.rent)} SOL, which comes back when the run is closed")


def why_no_tokens(model: Model, prompt_bytes: int) -> str:
    """Only the program can count a prompt's tokens: at most one a byte, and two more."""
    context = model.config.context_length
    if prompt_bytes + 2 < context:
        return "It has no tokens because the model ended the text at once; try another prompt."
    return (
        f"It has no tokens, most likely because its prompt of {prompt_bytes:,} bytes fills the "
        f"model's context of {context:,} tokens; try a shorter prompt."
    )
