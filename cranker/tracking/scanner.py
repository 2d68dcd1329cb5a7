"""Which runs exist: a scan at intervals, and subscriptions for the runs opened in between."""

import asyncio
from collections import Counter
from collections.abc import Callable
from math import inf

from solders.pubkey import Pubkey

from cranker import curta
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.replies import Account
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.model.constants import BYTES_A_CALL
from cranker.model.events import Emit, RunNoticed, Scanned
from cranker.tracking.admission import Admission
from cranker.tracking.heads import head_of

_RUN = (0, curta.RUN_TAG)
_RUNNING = (curta.RUN_STATE_OFFSET, bytes([curta.RunState.RUNNING]))
_UNSETTLED = (curta.RUN_SETTLED_OFFSET, b"\0")
_UNTURNED = (curta.RUN_TURNS_OFFSET, bytes(8))
_SEALED_MODEL = [(0, curta.MODEL_TAG), (curta.MODEL_SEALED_OFFSET, b"\1")]

IDLE_INTERVAL_S = 600.0

_BUSY_INTERVAL_S = 30.0
_LEAST_GAP_S = 1.0
_UNSUBSCRIBED_INTERVAL_S = 5.0
_THRIFTY_INTERVAL_S = 15.0
_SCANS_SHARE = 0.25  # of the call budget, while that is low
_LISTED_RUN_BYTES = 550
_MOST_SKIPPED_SLOTS = 12  # three absent leaders in a row; a longer jump is lost notifications
_CATCH_UP_WAITS_S = (1.0, 2.0, 4.0, 8.0)
_NOTIFICATIONS_APART_S = 0.2
_DECODE_BATCH = 1_000
_MAX_MODELS = 4_096


def scan_interval_s(set_s: float | None, idle_s: float, *, subscribed: bool) -> float:
    """Providers charge most for scans, so they grow rare while no run is worth watching."""
    interval_s = set_s or min(max(idle_s, _BUSY_INTERVAL_S), IDLE_INTERVAL_S)
    return interval_s if subscribed else min(interval_s, _UNSUBSCRIBED_INTERVAL_S)


class Scanner:
    def __init__(
        self,
        node: Node,
        subscriptions: Subscriptions,
        program_id: Pubkey,
        *,
        interval_s: float | None,
        finished_too: bool,
        admission: Admission,
        emit: Emit,
        failed: Callable[[str], None],
    ) -> None:
        self._node, self._subscriptions, self._program_id = node, subscriptions, program_id
        self._set_interval_s, self._emit, self._failed = interval_s, emit, failed
        self._finished_too = finished_too
        self._admission, self._budget = admission, admission.budget
        self._scan_calls = 1.0  # with its bytes
        self._wakeup = Wakeup()
        self._idle_since = monotonic()  # infinite while a run is watched
        self._interrupted = False
        self._announced_slot = 0
        self._runs_opened: dict[Pubkey, int] = {}
        self._unseen_runs: Counter[Pubkey] = Counter()
        # A run stops matching at its first turn, so an active one is never streamed.
        subscriptions.on_program(
            program_id, [_RUN, _RUNNING, _UNTURNED], curta.RUN_HEAD_BYTES, self._run_opened
        )
        subscriptions.on_program(program_id, _SEALED_MODEL, curta.MODEL_BYTES, self._model_changed)
        subscriptions.on_slots(self._slot_began)
        subscriptions.on_connected(self._resumed)

    async def run(self) -> None:
        while True:
            await with_retries(
                self._catch_up,
                attempts=None,
                first_s=_LEAST_GAP_S,
                failed=self._failed,
                pause=self._back_off,
            )
            await self._until_due()

    def reconfigure(self, interval_s: float | None, *, finished_too: bool) -> None:
        if (interval_s, finished_too) != (self._set_interval_s, self._finished_too):
            self._set_interval_s, self._finished_too = interval_s, finished_too
            self._resumed()

    def watching(self, any_run: bool) -> None:
        self._idle_since = inf if any_run else min(self._idle_since, monotonic())

    def _interval_s(self, scanned_at: float) -> float:
        if self._budget.low:
            affordable_s = self._scan_calls / (_SCANS_SHARE * self._budget.calls_per_s)
            return min(max(_THRIFTY_INTERVAL_S, affordable_s), IDLE_INTERVAL_S)
        feed = self._subscriptions
        subscribed = feed.live and "programSubscribe" in feed.live_methods
        idle_s = scanned_at - self._idle_since
        return scan_interval_s(self._set_interval_s, idle_s, subscribed=subscribed)

    async def _back_off(self, wait_s: float) -> None:
        """It ends when an endpoint comes back, since the last failure then says nothing."""
        down = {each.label for each in self._node.endpoints if not each.healthy}
        until = monotonic() + wait_s
        while (left_s := until - monotonic()) > 0:
            await asyncio.sleep(min(left_s, _LEAST_GAP_S))
            if any(each.healthy and each.label in down for each in self._node.endpoints):
                return

    async def _catch_up(self) -> None:
        """A lagging node's scan may lack the very run that it was made to find."""
        missed = self._missed_runs
        self._interrupted = False
        self._unseen_runs.clear()
        needed_slot = self._announced_slot - 1 if missed else 0
        for wait_s in _CATCH_UP_WAITS_S:
            if await self._scan() >= needed_slot:
                return
            await asyncio.sleep(wait_s)

    @property
    def _missed_runs(self) -> bool:
        return self._interrupted or any(count > 0 for count in self._unseen_runs.values())

    async def _scan(self) -> int:
        # The node leaves out ended runs, which are most of them. A re-funded one comes back.
        filters = [_RUN, _UNSETTLED if self._finished_too else _RUNNING]
        found = await self._node.program_accounts(
            self._program_id, filters, length=curta.RUN_HEADER_BYTES
        )
        heads = {}
        for count, (address, account) in enumerate(found.value.items(), 1):
            if head := head_of(account, self._program_id):
                heads[address] = head
            if count % _DECODE_BATCH == 0:
                await asyncio.sleep(0)  # let a turn that is due go out
        self._scan_calls = 1 + len(found.value) * _LISTED_RUN_BYTES / BYTES_A_CALL
        self._emit(Scanned(found.slot, self._admission.scanned(found.slot, heads)))
        return found.slot

    async def _until_due(self) -> None:
        scanned_at = monotonic()
        await asyncio.sleep(min(_LEAST_GAP_S, self._set_interval_s or inf))
        while True:
            self._subscriptions.mute_programs(self._budget.low)
            left_s = scanned_at + self._interval_s(scanned_at) - monotonic()
            if left_s <= 0:
                return
            if await self._wakeup.wait(min(left_s, _UNSUBSCRIBED_INTERVAL_S)):
                if not self._interrupted:  # the run's own notification may follow its model's
                    await asyncio.sleep(_NOTIFICATIONS_APART_S)
                if self._missed_runs:
                    return
                self._unseen_runs.clear()

    def _slot_began(self, slot: int) -> None:
        if self._announced_slot and slot - self._announced_slot > _MOST_SKIPPED_SLOTS:
            self._resumed()
        self._announced_slot = slot

    def _resumed(self) -> None:
        self._interrupted = True
        self._wakeup.notify()

    def _run_opened(self, slot: int, address: Pubkey, account: Account) -> None:
        if head := head_of(account, self._program_id):
            self._unseen_runs[head.model] -= 1
            self._wakeup.notify()
            if self._admission.noticed(address, head):
                self._emit(RunNoticed(slot, {address: head}))
        # Older nodes send the whole account, which anyone can make ten megabytes.
        self._subscriptions.mute_programs(self._budget.low)

    def _model_changed(self, _slot: int, address: Pubkey, account: Account) -> None:
        """A run turned in the slot that opened it never matches, but its model counts it."""
        try:
            opened = curta.decode_model(account.data).runs_opened
        except curta.DecodeError:
            return
        self._unseen_runs[address] += opened - self._runs_opened.pop(address, opened - 1)
        self._runs_opened[address] = opened
        if len(self._runs_opened) > _MAX_MODELS:
            del self._runs_opened[next(iter(self._runs_opened))]
        self._wakeup.notify()
