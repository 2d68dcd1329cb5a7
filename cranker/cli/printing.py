"""Formats tables and amounts as plain text, which no terminal's width can truncate."""

from collections.abc import Sequence

from cranker.model.constants import LAMPORTS_PER_SOL


def columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a < or a > for each column."""
    layout = column_layout(rows, alignments)
    return "\n".join((layout % tuple(row)).rstrip() for row in rows)


def column_layout(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """A format for `%`, with room for each of these rows."""
    widths = (max((len(row[n]) for row in rows), default=0) for n in range(len(alignments)))
    return "  ".join(
        f"%{'-' * (side == '<')}{width}s" for side, width in zip(alignments, widths, strict=True)
    )


def sol(lamports: int) -> str:
    if 0 <= lamports < LAMPORTS_PER_SOL:  # most are, and a long table takes half the time
        return "0." + str(lamports).zfill(9)
    whole, fraction = divmod(abs(lamports), LAMPORTS_PER_SOL)
    return f"{'-' if lamports < 0 else ''}{whole:,}.{fraction:09}"
