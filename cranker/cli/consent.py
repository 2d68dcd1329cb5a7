"""Shows on standard error what a command will spend, and asks for confirmation."""

import signal
import sys
from dataclasses import dataclass

import typer

from cranker.cli.printing import columns, sol
from cranker.curta.client import Cost, Declined
from cranker.model.words import plural


@dataclass(slots=True)
class Consent:
    """The client's `approve`. A command sets `purpose`, and `rent_note` if it pays rent."""

    yes: bool
    dry_run: bool
    purpose: str = ""
    rent_note: str = ""
    cost: Cost | None = None  # once it is approved

    def __call__(self, cost: Cost) -> bool:
        typer.echo(f"{self.purpose}\n\n{self._table(cost)}\n", err=True)
        if self.dry_run:
            raise Declined("CRANKER_DRY_RUN is set, so nothing was sent")
        if not (self.yes or confirmed()):
            raise Declined("nothing was sent; answer y, or give --yes")
        self.cost = cost
        return True

    def _table(self, cost: Cost) -> str:
        amounts = [
            ("Fees", cost.fees, plural(cost.transactions, "transaction")),
            ("Rent", cost.rent, self.rent_note),
            ("Budget", cost.budget, "what is left goes to the opener when the run is closed"),
            ("You pay", cost.total, f"from {cost.payer}"),
            ("You receive", cost.received, ""),
            ("You hold now", cost.balance, ""),
        ]
        rows = [(f"  {name}", f"{sol(each)} SOL", note) for name, each, note in amounts if each]
        return columns(rows, "<><")


def confirmed() -> bool:
    typer.echo("Go ahead? [y/N] ", nl=False, err=True)  # `typer.confirm` writes to standard output
    # asyncio's handler only cancels a task, which a wait for input would not notice.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        answer = sys.stdin.readline()
    except KeyboardInterrupt:
        answer = ""
    finally:
        signal.signal(signal.SIGINT, handler)
    if not (answer and sys.stdin.isatty()):
        typer.echo(err=True)
    return answer.strip().lower() in ("y", "yes")
