"""What the wallets held when the books began, worked back from their audited balances."""

import sqlite3

from solders.pubkey import Pubkey

from cranker.ledger.storage.rows import unpack

_SIGN = "CASE kind WHEN 'withdrawal' THEN -1 ELSE 1 END"
_AUDITED = "coalesce(slot, 0) <= :slot"
# Tables, each with its condition and the columns that add to a balance or take from it.
_CHANGES = (
    *(
        (table, where, {"reward": "1", "fee": "-1", "tip": "-1"})
        for table, where in (("bookings", _AUDITED), ("hours", "1"), ("days", "1"))
    ),
    ("transfers", _AUDITED, {"lamports": _SIGN}),
    ("transfer_days", "1", {"lamports": _SIGN}),
    ("gaps", "lamports NOT NULL", {"lamports": "1"}),
)


def opening(db: sqlite3.Connection, wallet: Pubkey | None = None) -> int:
    """Of one wallet and its fuses, or of all."""
    total = 0
    for anchor in db.execute("SELECT * FROM anchors").fetchall():
        if wallet not in (None, Pubkey(anchor["wallet"])):
            continue
        total += int(anchor["balance"]) + sum(n for _, n in unpack(anchor["fuses"]))
        for table, where, columns in _CHANGES:
            for column, sign in columns.items():
                sums = db.execute(
                    f"""SELECT {sign}, exact_sum({column}) FROM {table}
                    WHERE wallet = :wallet AND {where} GROUP BY {sign} > 0""",
                    {"wallet": anchor["wallet"], "slot": anchor["slot"]},
                )
                total -= sum(each * int(lamports) for each, lamports in sums)
    return total
