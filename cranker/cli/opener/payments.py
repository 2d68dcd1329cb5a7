"""The opener's commands that spend."""

import secrets
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.cli.session import Payment, Result
from cranker.model.words import plural
from cranker.telemetry.text import inert

_USUAL_TOKENS = 100


@dataclass(frozen=True, slots=True)
class Order:
    model: Pubkey
    prompt: str
    max_tokens: int | None
    temperature: float
    seed: int | None


async def open_run(order: Order, budget: int | None, payment: Payment) -> Result:
    client = payment.client
    model = await client.get_model(order.model)
    max_tokens = order.max_tokens or min(_USUAL_TOKENS, model.config.context_length)
    quote = await client.quote(order.model, order.prompt, max_tokens=max_tokens)
    rates = (
        f"{quote.turn_reward:,} lamports a turn and {quote.royalty:,} a token, with a protocol "
        f"share of {quote.protocol_share_bps / 100:g}%"
    )
    estimated = budget is None
    budget = quote.budget if budget is None else budget
    if budget is None:
        raise ValueError(
            f"give --budget: no complete run of this model shows how many turns it takes. It costs "
            f"{rates}; you can fund it further, and what is left comes back"
        )
    payment.consent.rent_note = "comes back when the run is closed"
    payment.consent.purpose = (
        f"Open a run of up to {plural(max_tokens, 'token')} on {inert(model.name)}.\n"
        f"It costs {rates}.\n"
        f"The budget{' is an estimate, and' * estimated} pays for at most "
        f"{plural(budget // quote.turn_reward, 'turn')}, less what the royalty and share take."
    )
    run = await client.open_run(
        payment.key,
        order.model,
        order.prompt,
        max_tokens=max_tokens,
        budget=budget,
        temperature=order.temperature,
        seed=secrets.randbits(32) if order.seed is None else order.seed,
        journal=payment.journal,
    )
    return Result(str(run), {"run": run})


async def fund(run: Pubkey, lamports: int, payment: Payment) -> Result:
    payment.consent.purpose = f"Fund the run {run}."
    signature = await payment.client.fund_run(payment.key, run, lamports, journal=payment.journal)
    return Result(
        f"Added {lamports:,} lamports to the budget.", {"run": run, "signature": signature}
    )


async def cancel(run: Pubkey, payment: Payment) -> Result:
    payment.consent.purpose = f"Cancel the run {run}. It cannot be resumed."
    signature = await payment.client.cancel_run(payment.key, run, journal=payment.journal)
    words = f"The run is cancelled. For its rent and budget: cranker opener close {run}"
    return Result(words, {"run": run, "signature": signature})


async def close(run: Pubkey, payment: Payment) -> Result:
    payment.consent.purpose = f"Close the run {run}. Its text goes with it."
    signature = await payment.client.close_run(payment.key, run, journal=payment.journal)
    return Result("The run is closed.", {"run": run, "signature": signature})
