"""Simulates a turn on the node."""

import asyncio
from collections.abc import Callable
from functools import partial

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.replies import Failure
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.clock import monotonic
from cranker.curta import ProgramError, RunHead, error_name
from cranker.curta.search import Choice
from cranker.model.records import RunKey
from cranker.rehearsal.lru import LruCache
from cranker.rehearsal.node.downloads import Downloads, Survey
from cranker.rehearsal.trials import TURN_POSITION, Trial, trial_transaction
from cranker.rehearsal.workers.messages import plan_end

STALE = error_name(ProgramError.STALE_TURN)

_AT_ONCE = 8  # searches must leave the endpoint's connections to sends and head reads
_UNFUNDED_FOR_S = 60.0
_PAYER_FAILURES = frozenset(
    {
        "AccountNotFound",
        "InsufficientFundsForFee",
        "InsufficientFundsForRent",
        "InvalidAccountForFee",
    }
)


class NoPayer(Exception):
    """No account can pay the fee, which the node requires even of a simulation."""


class Simulator:
    def __init__(self, node: Node, downloads: Downloads, payer: Callable[[], Pubkey]) -> None:
        self._node = node
        self._downloads = downloads
        self._payer = payer
        self._witness = Keypair().pubkey()
        self._deposit_lamports: int | None = None
        self._unfunded_at = LruCache[Pubkey, float](256)
        self._simulated_slot = 0
        self._calls = asyncio.Semaphore(_AT_ONCE)

    async def attempt(
        self, survey: Survey, run: RunKey, head: RunHead, slot: int, sections: Choice
    ) -> Trial:
        """Simulate the turn at a head, which was read at this slot."""
        deposit = self._deposit_lamports
        if deposit is None:
            deposit = await with_retries(partial(self._node.rent_exempt_lamports, 0))
            self._deposit_lamports = deposit
        for payer in self._payers(head.opener, survey.model.publisher):
            transaction = trial_transaction(
                survey.subject,
                run.address,
                head.turns,
                sections,
                payer=payer,
                witness=self._witness,
                deposit_lamports=deposit,
            )
            min_slot = max(slot, survey.usable_slot)
            async with self._calls:
                result = await with_retries(
                    partial(
                        self._node.simulate,
                        transaction,
                        accounts=[self._witness],
                        min_slot=min_slot,
                    )
                )
            self._simulated_slot = result.slot
            if result.failure is None:
                held = sum(account.lamports for account in result.accounts if account)
                paid = held - deposit >= head.turn_reward
                return Trial.succeeded(sections, result.units, paid=paid)
            if not _is_the_payers(result.failure):
                return Trial.failed(sections, result.failure.name, result.failure.code)
            self._unfunded_at.pop(payer, None)
            self._unfunded_at.use(payer, monotonic)
        self._deposit_lamports = None  # after a rise in rent, it is what every payer fails on
        raise NoPayer("neither our wallet, the run's opener nor the model's publisher is funded")

    async def outdated(self, run: RunKey, head: RunHead, slot: int, trial: Trial) -> bool:
        """Whether a failure shows only that the run has left this head, by whatever error."""
        if trial.error == STALE:
            return True
        latest = await self._downloads.head(run, max(slot, self._simulated_slot))
        return latest is None or latest.turns != head.turns or plan_end(latest) is not None

    def _payers(self, *strangers: Pubkey) -> list[Pubkey]:
        """Ours first, but in a dry run it may hold nothing. No signature is needed."""
        long_ago = monotonic() - _UNFUNDED_FOR_S
        payers = dict.fromkeys((self._payer(), *strangers))
        return sorted(payers, key=lambda payer: self._unfunded_at.get(payer, long_ago) > long_ago)


def _is_the_payers(failure: Failure) -> bool:
    if failure.instruction is None:
        return failure.name in _PAYER_FAILURES
    return failure.instruction < TURN_POSITION
