"""Plain text that a narrow terminal or a pipe never cuts a digit from."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    )


def sol(lamports: int) -> str:
    whole, fraction = divmod(abs(lamports), 10**9)
    return f"{'-' if lamports < 0 else ''}{whole:,}.{fraction:09}"
