"""Transactions and bookings to fill a ledger with."""

from types import SimpleNamespace

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.ledger.audit.auditor import Auditor
from cranker.ledger.journal.downtime import Boot
from cranker.ledger.ledger import Ledger
from cranker.ledger.retention import rollup
from cranker.model.policy import Policy
from cranker.model.records import Booking, Order, Outcome, Route, RunKey, Signed

HOUR = 3600
DAY = 24 * HOUR
NOON = 1_767_268_800.0  # 2026-01-01T12:00:00Z
BOOT = Boot("first", NOON - DAY)
U64_MAX = 2**64 - 1


def address(number):
    return Pubkey(bytes([number]) * 32)


def signature(number):
    return Signature.from_bytes(number.to_bytes(64, "little"))


WALLET, OTHER_WALLET, MODEL, OTHER_MODEL, OPENER = map(address, range(1, 6))
RUN = RunKey(address(6), 50)
PROGRAM, COLD = address(7), address(8)
TERMS = SimpleNamespace(program_id=PROGRAM, payout=COLD, working_balance=0, policy=Policy)


def signed(nonce, *, at=NOON, **changes):
    order = {
        "run": RUN,
        "model": MODEL,
        "opener": OPENER,
        "wallet": WALLET,
        "first_turn": nonce,
        "turn_count": 1,
        "price_microlamports": 7,
        "fee_lamports": 5_000,
        "tip_lamports": 0,
        "reward_lamports": 20_000,
        "route": Route.PLAIN,
        "sponsored": False,
    }
    return Signed(Order(nonce, **order | changes), signature(nonce), 90, 240, at)


def booked(nonce, outcome=Outcome.WON, *, slot=101, at=NOON, **changes):
    entry = signed(nonce, at=at, **changes)
    order = entry.order
    if outcome in (Outcome.EXPIRED, Outcome.UNKNOWN):
        return Booking(entry, outcome, None, 0, 0, 0, at)
    paid = (order.tip_lamports, order.reward_lamports) if outcome is Outcome.WON else (0, 0)
    return Booking(entry, outcome, slot, order.fee_lamports, *paid, at)


class Clock:
    def __init__(self, now=NOON):
        self.now = now

    def __call__(self):
        return self.now


def open_ledger(folder, clock=None, events=None, **options):
    events = [] if events is None else events
    return Ledger(folder, events.append, clock=clock or Clock(), **{"boot": BOOT} | options)


async def enter(ledger, *bookings):
    await ledger.journal([booking.signed for booking in bookings])
    for booking in bookings:
        ledger.book(booking)
    await ledger.journal([])


class Followed:
    """A follower whose statuses are all in, but for the `dormant` bookings."""

    def __init__(self, ledger):
        self.ledger, self.dormant, self.audited_slots = ledger, [], {}

    async def caught_up(self, slot, *, dormant_too=False):
        while dormant_too and self.dormant:
            self.ledger.book(self.dormant.pop())

    def audited(self, wallet, slot):
        self.audited_slots[wallet] = slot

    def found(self, key, status):
        self.ledger.book(booked(int.from_bytes(bytes(key), "little"), slot=status.slot))


def auditor_of(ledger, node, followed=None, **options):
    return Auditor(ledger, node, followed or Followed(ledger), lambda: TERMS, **options)


class NoPast:
    async def signatures_for(self, address, **_):
        return []


async def anchor(ledger, slot, wallet=WALLET, balance=0):
    """A wallet's first check."""
    await auditor_of(ledger, NoPast()).check(wallet, slot, balance)


async def roll_up(ledger, retention):
    while await ledger.transact(lambda db: rollup.step(db, retention, ledger.clock())):
        pass


async def rows_in(ledger, table):
    return await ledger.transact(
        lambda db: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
    )
