"""The block being built: runs transactions on it and commits them."""

from collections.abc import Sequence
from random import Random

from msgspec.structs import replace
from solders.pubkey import Pubkey

from cranker.curta import RUN_TURNS_OFFSET
from cranker.localnet.accounts import Lookup, Stored, Writes, overlaid
from cranker.localnet.blocks import Block, Chain, Landed
from cranker.localnet.books import Entry, entry_for, ties_of, turn_calls
from cranker.localnet.faults import ClusterFaults
from cranker.localnet.leader import BlockSpace
from cranker.localnet.runtime import Execution, Runtime, debited, payer_refusal, payer_rent_error
from cranker.localnet.transactions import Parsed, TransactionError

_NEGATIVE_LAMPORTS = 1  # the System program's error for a transfer that is too large
_TRANSFER_UNITS = 150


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
        self.ties: set[tuple[Pubkey, Pubkey]] = set()
        self.may_die = True  # False once the handle has been promised something in it
        self._chain = chain
        self._runtime = runtime

    def accepts(self, parsed: Parsed, faults: ClusterFaults) -> bool:
        """A leader's check on arrival. Fees and credits that still wait do not count."""
        if self._chain.find(parsed.signature, self.block):
            return False
        return _may_be_no_op(parsed, faults) or self._payer_refusal(parsed, faults) is None

    def execute(self, parsed: Parsed, faults: ClusterFaults, above: Writes) -> Execution:
        if not self._chain.is_recent(parsed.blockhash, self.parent):
            return Execution("BlockhashNotFound")
        if self._chain.find(parsed.signature, self.block):
            return Execution("AlreadyProcessed")
        block, lookup = self.block, overlaid(above, self.block.account)
        return self._runtime.execute(
            parsed, lookup, block.clock, faults.resource_fee, block.rent_per_byte
        )

    def execute_all(self, bundle: Sequence[Parsed], faults: ClusterFaults) -> list[Execution]:
        """Each on top of the one before; empty unless all succeed."""
        writes: Writes = {}
        executions = []
        for parsed in bundle:
            execution = self._execute_as_leader(parsed, faults, writes)
            if execution.error:
                return []
            writes.update(execution.writes)
            executions.append(execution)
        return executions

    def process(self, parsed: Parsed, faults: ClusterFaults, space: BlockSpace) -> None:
        """Commit one transaction, even if it fails, unless it cannot enter a block."""
        execution = self._execute_as_leader(parsed, faults, {})
        if execution.fee_lamports is not None or (
            _may_be_no_op(parsed, faults) and execution.error == self._payer_refusal(parsed, faults)
        ):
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
        turns_won = max(0, self._turns(runs) - turns_before)
        ties = ties_of(parsed) if space else set()  # the handle's transfers are nobody's costs
        self.ties |= ties
        entry = entry_for(parsed, landed, turns_won, moves_funds=bool(ties))
        if entry and execution.fee_lamports is not None:
            self.entries.append(entry)

    def _execute_as_leader(self, parsed: Parsed, faults: ClusterFaults, above: Writes) -> Execution:
        execution = self.execute(parsed, faults, above)
        before = overlaid(above, self.block.account)
        if faults.extra_units and not execution.error:
            execution = _costlier(parsed, execution, before, faults)
        if faults.withhold_rewards and not execution.error:
            return _unpaid(parsed, execution, before, self.block.rent_per_byte)
        return execution

    def _payer_refusal(self, parsed: Parsed, faults: ClusterFaults) -> TransactionError | None:
        fee = parsed.terms.fee_lamports(faults.resource_fee)
        return payer_refusal(self.block.account(parsed.payer), fee, self.block.rent_per_byte)

    def _turns(self, runs: set[Pubkey]) -> int:
        accounts = filter(None, map(self.block.account, runs))
        return sum(int.from_bytes(run.read(RUN_TURNS_OFFSET, 8), "little") for run in accounts)


def _may_be_no_op(parsed: Parsed, faults: ClusterFaults) -> bool:
    return bool(faults.no_ops) and Random(bytes(parsed.signature)).random() < faults.no_ops


def _costlier(
    parsed: Parsed, execution: Execution, before: Lookup, faults: ClusterFaults
) -> Execution:
    """Fail the instruction in which the units would run out."""
    named, turns = faults.extra_units_runs, turn_calls(parsed)
    extra = faults.extra_units * sum(not named or str(call.accounts[1]) in named for call in turns)
    excess = execution.units + extra - parsed.terms.compute_limit
    if excess <= 0:
        return execution
    last_turn = parsed.calls.index(turns[-1])
    index = max(last_turn, len(parsed.calls) - 1 - (excess - 1) // _TRANSFER_UNITS)
    payer = debited(before(parsed.payer) or Stored(0), execution.fee_lamports or 0)
    error = {"InstructionError": [index, "ComputationalBudgetExceeded"]}
    return replace(execution, error=error, writes={parsed.payer: payer})


def _unpaid(parsed: Parsed, execution: Execution, before: Lookup, rent_per_byte: int) -> Execution:
    """Burn what the runs paid out. A transfer that needed it fails the transaction."""
    nothing = Stored(0)
    paid = sum(
        (before(run) or nothing).lamports - (execution.writes.get(run) or nothing).lamports
        for run in {call.accounts[1] for call in turn_calls(parsed)}
    )
    if paid <= 0:
        return execution
    payer, fee = before(parsed.payer) or nothing, execution.fee_lamports or 0
    if error := _transfer_error(parsed, payer.lamports - fee, rent_per_byte):
        return replace(execution, error=error, writes={parsed.payer: debited(payer, fee)})
    left = debited(execution.writes.get(parsed.payer) or nothing, paid)
    return replace(execution, writes=execution.writes | {parsed.payer: left})


def _transfer_error(parsed: Parsed, lamports: int, rent_per_byte: int) -> TransactionError | None:
    """How the transfers fail, if the payer starts with `lamports` and earns nothing."""
    for index, call in enumerate(parsed.calls):
        if transfer := call.transfer():
            source, to, amount = transfer
            if source == parsed.payer and amount > lamports:
                return {"InstructionError": [index, {"Custom": _NEGATIVE_LAMPORTS}]}
            lamports += amount * ((to == parsed.payer) - (source == parsed.payer))
    return payer_rent_error(lamports, rent_per_byte)
