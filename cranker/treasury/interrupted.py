"""Finds out how an interrupted withdrawal ended, whether or not a daemon has it. Sends nothing."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from solders.keypair import Keypair
from solders.signature import Signature

from cranker.chain.errors import ChainError
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.ledger.errors import FolderInUse
from cranker.ledger.journal import withdrawals
from cranker.ledger.journal.withdrawals import Unbooked
from cranker.model.records import Outcome
from cranker.rpc.fate import Life, absent_by, outlived
from cranker.sending.lookups import Lookups
from cranker.settings import Settings
from cranker.treasury.offline import offline_session
from cranker.treasury.pending import Pending
from cranker.treasury.transfer_sender import until


async def landed(
    settings: Settings, wallets: Sequence[Keypair], earlier: Pending, path: Path
) -> bool:
    """Waits for its end. Raises if that is not known."""
    slip = earlier.slip
    signature = Signature.from_string(slip.signature)
    life = Life(slip.blockhash_slot, slip.last_valid_height)
    booked = partial(withdrawals.booked_as, settings.state_dir, signature)
    async with Node(settings.rpc_access, request_rate=settings.rpc_rate) as node:
        lookups = Lookups(node)

        async def ended() -> bool:
            with suppress(FolderInUse, ChainError):  # the daemon follows it; the node is dark
                if booked() is Unbooked.ABSENT:
                    # A daemon may have yet to read the request, or the ledger be a restored one.
                    return outlived(life, await lookups.tip()) and booked() is Unbooked.ABSENT
                if booked() is Unbooked.JOURNALLED:
                    async with offline_session(settings, wallets) as session:
                        await session.settle_withdrawals()
            return isinstance(booked(), Outcome)

        await until(ended)
        if isinstance(outcome := booked(), Outcome):
            return await earlier.landed(node, outcome, path)
        if status := await lookups.recorded(signature):
            return status.failure is None
        # These books may be older than it is, so their silence proves nothing.
        tip = await with_retries(lookups.tip)
        lookup = await with_retries(partial(lookups.deep, [signature], life.slot + 1, tip.slot))
        if status := lookup.statuses[0]:
            return status.failure is None
        proved = absent_by(life, lookup.search, life.slot) >= tip.slot
        return await earlier.landed(node, Outcome.EXPIRED if proved else Outcome.UNKNOWN, path)
