"""Reads the watched runs' heads and the fuses' balances, in one call each slot."""

from collections.abc import Callable
from contextlib import suppress

from solders.pubkey import Pubkey

from cranker.chain.accounts import PayersRead, deployed_slot, program_data_address
from cranker.chain.errors import BadReply, ChainError
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.chain.wakeup import Wakeup
from cranker.curta import RUN_HEAD_BYTES, RunState
from cranker.model.events import Emit, HeadsRead, ProgramSeen
from cranker.tracking.heads import head_of

_SILENT_SLOTS = 1.5
_FORK_SLOTS = 8  # two leaders' worth; after a deeper fork, the next scan finds the run


class Tracker:
    """Polls heads. A subscription would have older nodes send the whole run at every turn."""

    def __init__(
        self,
        node: Node,
        subscriptions: Subscriptions,
        program_id: Pubkey,
        *,
        slot_s: Callable[[], float],
        emit: Emit,
        read: Callable[[], None],
        payers_read: PayersRead = lambda *_: None,
    ) -> None:
        self._node, self._program_id = node, program_id
        self._slot_s, self._emit, self._after_read = slot_s, emit, read
        self._payers_read = payers_read
        self._program_data = program_data_address(program_id)
        self._addresses: frozenset[Pubkey] = frozenset()
        self._payers: frozenset[Pubkey] = frozenset()
        # Runs whose end may yet be undone by a fork, and the slot in which each was seen to end.
        self._ended_slots: dict[Pubkey, int] = {}
        self.streak = Streak("reading run heads")
        self._wakeup = Wakeup()
        self._notified = False
        self._slot = 0
        self._deployed_slot: int | None = None
        subscriptions.on_slots(self._slot_began)

    def watch(self, addresses: frozenset[Pubkey], payers: frozenset[Pubkey]) -> None:
        if addresses - self._addresses:  # a run is not planned until its whole head has been read
            self._wakeup.notify()
        self._addresses, self._payers = addresses, payers

    @property
    def _busy(self) -> bool:
        return bool(self._addresses or self._ended_slots)

    async def run(self) -> None:
        wait_slots = 1.0
        while True:
            await self._wakeup.wait(wait_slots * self._slot_s() if self._busy else None)
            if not self._busy:
                continue
            notified, self._notified, before = self._notified, False, self._slot
            try:
                await self._read()
            except ChainError as error:
                self.streak.failed(error)
            else:
                self.streak.worked()
            if not notified:
                wait_slots = 0.8  # the read itself takes up the rest of the slot
            elif self._slot == before:
                wait_slots = 0.25  # a node may announce a slot just before it shows the last
            else:
                wait_slots = _SILENT_SLOTS

    def _slot_began(self, _slot: int) -> None:
        if self._busy:
            self._notified = True
            self._wakeup.notify()

    async def _read(self) -> None:
        addresses, payers = list(self._addresses | self._ended_slots.keys()), list(self._payers)
        read = await self._node.accounts(
            [self._program_data, *addresses, *payers], length=RUN_HEAD_BYTES, min_slot=self._slot
        )
        self._slot = read.slot
        program, *accounts = read.value
        with suppress(BadReply):
            # Only an upgradeable program has versions.
            if program and (deployed := deployed_slot(program.data)) != self._deployed_slot:
                self._deployed_slot = deployed
                self._emit(ProgramSeen(deployed))
        heads = {
            address: head_of(account, self._program_id)
            for address, account in zip(addresses, accounts, strict=False)
        }
        self._payers_read(payers, accounts[len(addresses) :])
        balances = {
            payer: account.lamports if account else 0
            for payer, account in zip(payers, accounts[len(addresses) :], strict=True)
        }
        self._ended_slots = {
            address: ended_slot
            for address, head in heads.items()
            if (head is None or head.state is not RunState.RUNNING)
            and (ended_slot := self._ended_slots.get(address, read.slot)) > read.slot - _FORK_SLOTS
        }
        self._emit(HeadsRead(read.slot, heads, balances))
        self._after_read()
