"""Formats tables and amounts as plain text, which no terminal's width can truncate."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from cranker.model.constants import LAMPORTS_PER_SOL


def columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a < or a > for each column."""
    return "\n".join(column_lines(lambda: rows, alignments))


def column_lines(rows: Callable[[], Iterable[Sequence[str]]], alignments: str) -> Iterator[str]:
    """For a table too long to hold: `rows` is called once for the widths, and once to print."""
    widths = [0] * len(alignments)
    for lengths in {tuple(map(len, row)) for row in rows()}:
        widths = [max(pair) for pair in zip(widths, lengths, strict=True)]
    layout = "  ".join(f"{{:{a}{width}}}" for a, width in zip(alignments, widths, strict=True))
    return (layout.format(*row).rstrip() for row in rows())


def sol(lamports: int) -> str:
    whole, fraction = divmod(abs(lamports), LAMPORTS_PER_SOL)
    return f"{'-' if lamports < 0 else ''}{whole:,}.{fraction:09}"
