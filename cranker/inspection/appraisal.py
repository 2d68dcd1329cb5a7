"""Estimates each run's profit for `cranker runs`, from its head and a few simulations."""

from collections.abc import Mapping
from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.chain.rpc.node import Node
from cranker.curta import DecodeError, Run, RunHead, decode_run
from cranker.curta.runs import RunState, least_turn_cost
from cranker.inspection import reads
from cranker.inspection.shapes import Sizer
from cranker.model.fees import SMALLEST
from cranker.model.reasons import Reason
from cranker.settings import NOT_A_PROGRAM, Settings, SettingsError


def turns_left(head: RunHead) -> int:
    """An estimate that errs high: only rehearsal knows how many turns a token takes.

    It is what the budget can pay for or, if fewer, what the pace of the tokens so far implies.
    """
    if head.state is not RunState.RUNNING or head.budget_remaining < head.next_turn_cost:
        return 0
    least_cost = least_turn_cost(head.turn_reward, head.protocol_share_bps)
    estimates = [head.budget_remaining // least_cost] if least_cost else []
    if head.generated:
        estimates.append(head.turns * head.max_tokens // head.generated - head.turns)
    return max(1, min(estimates, default=1))


class NoSuchRun(Exception):
    """The given address does not name one run. The message says what was found instead."""


@dataclass(frozen=True, slots=True)
class Appraisal:
    address: Pubkey
    head: RunHead
    reason: Reason | None  # why the daemon would skip it
    sponsored: bool
    fee_lamports: int

    @property
    def turn_profit_lamports(self) -> int:
        return self.head.turn_reward - self.fee_lamports

    @property
    def turns_left(self) -> int:
        return turns_left(self.head)

    @property
    def expected_lamports(self) -> int:
        """If we win every turn left, each in a transaction of its own, with no priority fee."""
        return 0 if self.reason else self.turns_left * self.turn_profit_lamports


@dataclass(frozen=True, slots=True)
class Listing:
    fee_lamports: int
    runs: list[Appraisal]  # the best first


@dataclass(frozen=True, slots=True)
class Detail:
    appraisal: Appraisal
    run: Run
    model_name: str


async def appraise(
    node: Node, settings: Settings, heads: Mapping[Pubkey, RunHead], full_fee_lamports: int
) -> list[Appraisal]:
    """As the daemon does: by the least fee first, and then by that of the run's own next turn."""
    policy = settings.policy()
    least_fee = await reads.fee_lamports(node, settings.program_id, SMALLEST)
    doubtful = {
        address: head
        for address, head in heads.items()
        if policy.refusal(address, head, least_fee)
        != policy.refusal(address, head, full_fee_lamports)
    }
    fees = await Sizer(node, settings).fees_lamports(doubtful)
    runs = []
    for address, head in heads.items():
        fee = fees.get(address, full_fee_lamports)
        reason = policy.refusal(address, head, fee)
        runs.append(Appraisal(address, head, reason, policy.sponsor.holds(head), fee))
    return runs


async def list_runs(settings: Settings) -> Listing:
    async with reads.node_for(settings, settings.rpc_urls) as node:
        fee = await _fee_lamports(node, settings.program_id)
        heads = await reads.scan_runs(node, settings.program_id)
        runs = await appraise(node, settings, heads, fee)
    return Listing(fee, sorted(runs, key=_rank, reverse=True))


async def describe_run(settings: Settings, name: Pubkey | str) -> Detail:
    """`name` is an address, or the start of one."""
    program_id = settings.program_id
    async with reads.node_for(settings, settings.rpc_urls) as node:
        fee = await _fee_lamports(node, program_id)
        address = name if isinstance(name, Pubkey) else await _complete(node, program_id, name)
        [account] = (await node.accounts([address])).value
        if account is None:
            raise NoSuchRun("there is no account at that address; a closed run leaves none")
        try:
            run = decode_run(account.data, owner=account.owner, program_id=program_id)
        except DecodeError as error:
            raise NoSuchRun(
                f"the account at that address cannot be read as a run: {error}"
            ) from None
        model = (await reads.read_models(node, program_id, [run.head.model])).get(run.head.model)
        [appraisal] = await appraise(node, settings, {address: run.head}, fee)
    return Detail(appraisal, run, model.name if model else "")


async def _fee_lamports(node: Node, program_id: Pubkey) -> int:
    # A scan of a wrong address finds nothing, which would read as "no runs".
    if not await reads.is_program(node, program_id):
        raise SettingsError(NOT_A_PROGRAM)
    return await reads.full_turn_fee_lamports(node, program_id)


async def _complete(node: Node, program_id: Pubkey, start: str) -> Pubkey:
    found = [at for at in await reads.scan_runs(node, program_id) if str(at).startswith(start)]
    if not found:
        raise NoSuchRun("no run's address starts like that; `cranker runs` lists them")
    if len(found) > 1:
        raise NoSuchRun(f"{len(found):,} runs' addresses start like that; give more of it")
    return found[0]


def _rank(run: Appraisal) -> tuple[object, ...]:
    return (
        run.reason is None,
        run.reason is not Reason.NOT_RUNNING,
        run.sponsored,
        run.expected_lamports,
        run.head.turn_reward,
        run.head.opened_slot,
        bytes(run.address),
    )
