"""The opener's commands that spend."""

from collections.abc import Callable
from functools import partial

from cranker.cli.names import model_named, run_named
from cranker.cli.opener.orders import Order, quoted
from cranker.cli.session import Payment, Result
from cranker.curta.runs import least_turn_cost
from cranker.model.words import plural


async def open_run(
    order: Order, budget: int | None, watch: Callable[[str, bool], None] | None, payment: Payment
) -> Result:
    client = payment.client
    model = await model_named(client, order.model)
    # Not the budget: a second try may have to name one, where the first had a quote.
    identity = model, order.prompt, order.max_tokens, order.temperature, order.seed
    journal = payment.journal("open", *identity)
    found = await quoted(client, model, order, rehearse=budget is None)
    quote, purpose = found.quote, f"Open a {found.words(model)}"
    estimated = budget is None
    budget = quote.budget if budget is None else budget
    if budget is None:
        raise ValueError(
            f"give --budget: the run cannot be played here ({quote.unrehearsed}), and no complete "
            f"one shows its turns. It costs {found.rates}; what is left comes back"
        )
    if quote.cost is None:
        turns = budget // least_turn_cost(quote.turn_reward, quote.protocol_share_bps)
        purpose += (
            f"\nThe budget{' is an estimate, and' * estimated} pays for at most "
            f"{plural(turns, 'turn')}{', and fewer as royalties fall due' * bool(quote.royalty)}."
        )
    payment.consent.rent_note = "comes back when the run is closed"
    payment.consent.purpose = purpose
    run = await client.open_run(
        payment.key,
        model,
        order.prompt,
        max_tokens=found.max_tokens,
        budget=budget,
        temperature=order.temperature,
        seed=found.seed,
        journal=journal,
    )
    return Result(str(run), {"run": run}, partial(watch, str(run)) if watch else None)


async def fund(name: str, lamports: int, payment: Payment) -> Result:
    run = await run_named(payment.client, name)
    journal = payment.journal("fund", run, lamports)
    payment.consent.purpose = f"Fund the run {run}."
    signature = await payment.client.fund_run(payment.key, run, lamports, journal=journal)
    return Result(
        f"Added {lamports:,} lamports to the budget.", {"run": run, "signature": signature}
    )


async def cancel(name: str, payment: Payment) -> Result:
    run = await run_named(payment.client, name, payment.key.pubkey())
    journal = payment.journal("cancel", run)
    payment.consent.purpose = f"Cancel the run {run}. It cannot be resumed."
    signature = await payment.client.cancel_run(payment.key, run, journal=journal)
    words = f"The run is cancelled. For its rent and budget: cranker opener close {run}"
    return Result(words, {"run": run, "signature": signature})


async def close(name: str, payment: Payment) -> Result:
    run = await run_named(payment.client, name, payment.key.pubkey())
    journal = payment.journal("close", run)
    payment.consent.purpose = f"Close the run {run}. Its text goes with it."
    signature = await payment.client.close_run(payment.key, run, journal=journal)
    return Result("The run is closed.", {"run": run, "signature": signature})
