"""The block being built: runs transactions on it and commits them."""

from collections.abc import Sequence
from dataclasses import replace

from solders.pubkey import Pubkey

from cranker.curta import RUN_TURNS_OFFSET
from cranker.localnet.accounts import Lookup, Stored, Writes, overlaid
from cranker.localnet.blocks import Block, Chain, Landed
from cranker.localnet.books import Entry, entry_for, turn_calls
from cranker.localnet.faults import ClusterFaults
from cranker.localnet.leader import BlockSpace
from cranker.localnet.runtime import Execution, Runtime
from cranker.localnet.transactions import Parsed


class Bank:
    """Executes as a child of `parent` would, with the accounts of `block`.

    For the leader those are the working block and its parent. For a simulation, both are the
    finished block that the caller reads, and nothing is committed.
    """

    def __init__(self, chain: Chain, runtime: Runtime, block: Block, parent: Block) -> None:
        self.block = block
        self.parent = parent
        self.committed: list[Parsed] = []
        self.entries: list[Entry] = []
        self.may_die = True  # False once the handle has been promised something in it
        self._chain = chain
        self._runtime = runtime

    def execute(self, parsed: Parsed, faults: ClusterFaults, above: Writes) -> Execution:
        if not self._chain.is_recent(parsed.blockhash, self.parent):
            return Execution("BlockhashNotFound")
        if self._chain.find(parsed.signature, self.block):
            return Execution("AlreadyProcessed")
        lookup = overlaid(above, self.block.account)
        return self._runtime.execute(parsed, lookup, self.block.clock, faults.resource_fee)

    def execute_all(self, bundle: Sequence[Parsed], faults: ClusterFaults) -> list[Execution]:
        """Each on top of the one before; empty unless all succeed."""
        writes: Writes = {}
        executions = []
        for parsed in bundle:
            execution = self.execute(parsed, faults, writes)
            if execution.error:
                return []
            if faults.withhold_rewards:
                execution = _unpaid(parsed, execution, overlaid(writes, self.block.account))
            writes.update(execution.writes)
            executions.append(execution)
        return executions

    def process(self, parsed: Parsed, faults: ClusterFaults, space: BlockSpace) -> None:
        """Commit one transaction, even if it fails, unless it cannot enter a block."""
        execution = self.execute(parsed, faults, {})
        if faults.withhold_rewards and not execution.error:
            execution = _unpaid(parsed, execution, self.block.account)
        if execution.fee_lamports is not None:
            self.commit(parsed, execution, space)

    def commit(self, parsed: Parsed, execution: Execution, space: BlockSpace | None) -> None:
        """Without `space` the transaction is free of the limits, and sets no price."""
        block = self.block
        runs = {call.accounts[1] for call in turn_calls(parsed)}
        turns_before = self._turns(runs)
        before = tuple(map(block.balance, parsed.keys))
        block.writes.update(execution.writes)
        landed = Landed(
            signature=parsed.signature,
            wire=bytes(parsed.transaction),
            keys=b"".join(map(bytes, parsed.keys)),
            slot=block.slot,
            index=len(block.landed),
            unix_time=block.unix_time,
            error=execution.error,
            fee_lamports=execution.fee_lamports or 0,
            cost=parsed.terms.cost(execution.units, execution.loaded_bytes),
            balances_before=before,
            balances_after=tuple(map(block.balance, parsed.keys)),
            meta=execution.meta,
        )
        block.landed[parsed.signature] = landed
        block.transaction_count += 1
        self.committed.append(parsed)
        if space:
            space.charge(landed.cost, parsed.writable)
            block.note_price(parsed)
        if entry := entry_for(parsed, landed, max(0, self._turns(runs) - turns_before)):
            self.entries.append(entry)

    def _turns(self, runs: set[Pubkey]) -> int:
        accounts = filter(None, map(self.block.account, runs))
        return sum(int.from_bytes(run.read(RUN_TURNS_OFFSET, 8), "little") for run in accounts)


def _unpaid(parsed: Parsed, execution: Execution, before: Lookup) -> Execution:
    """Burn what the runs paid out, as if it had gone to someone else."""
    nothing = Stored(0)
    paid = sum(
        (before(run) or nothing).lamports - (execution.writes.get(run) or nothing).lamports
        for run in {call.accounts[1] for call in turn_calls(parsed)}
    )
    payer = execution.writes.get(parsed.payer)
    if payer is None or not 0 < paid < payer.lamports:
        return execution
    return replace(execution, writes=execution.writes | {parsed.payer: payer.credited(-paid)})
