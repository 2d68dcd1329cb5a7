"""The client's read-only calls."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from solders.pubkey import Pubkey

from cranker.curta.accounts import (
    MAX_ACCOUNT_BYTES,
    VAULT_BYTES,
    Config,
    Model,
    decode_config,
    decode_model,
)
from cranker.curta.addresses import config_address, model_vault_address
from cranker.curta.client.costing import Order, play_run
from cranker.curta.client.errors import NotFound, Refused
from cranker.curta.client.quotes import Quote, estimate_budget, prompt_length, q16
from cranker.curta.client.rpc import CallFailed, Connection, Rpc
from cranker.curta.errors import DecodeError
from cranker.curta.runs import (
    RUN_HEAD_BYTES,
    Run,
    RunHead,
    RunState,
    decode_output,
    decode_run_head,
    output_bytes,
    run_account_size,
)

T = TypeVar("T")

_RUN_TAG_BASE58 = "CGDbmvE7YYD"
_MODEL_TAG_BASE58 = "CGDbmvE5qqV"
_SIGNER_OFFSET = 8  # of a run's opener, and of a model's publisher
_RUN_MODEL_OFFSET = 40


class Reader:
    def __init__(self, rpc: Connection, program_id: Pubkey) -> None:
        self.program_id = program_id
        self._rpc = Rpc(rpc)

    async def get_config(self) -> Config:
        return await self._get("Config", config_address(self.program_id), decode_config)

    async def get_model(self, model: Pubkey) -> Model:
        return await self._get("model", model, decode_model)

    async def get_run_head(self, run: Pubkey) -> RunHead:
        return await self._get("run", run, decode_run_head, RUN_HEAD_BYTES)

    async def get_run(self, run: Pubkey) -> Run:
        """The head, prompt and output. The activations, which may be megabytes, are not fetched."""
        return await self._output(run, await self.get_run_head(run), growing=False)

    async def get_royalties(self, model: Pubkey) -> int:
        """The lamports that the model's publisher can claim."""
        if not (balance := await self._rpc.balance(model_vault_address(self.program_id, model))):
            raise NotFound(f"there is no model at {model}")
        return max(0, balance - await self._rpc.rent(VAULT_BYTES))

    async def list_models(self, *, publisher: Pubkey | None = None) -> dict[Pubkey, Model]:
        return await self._list(_MODEL_TAG_BASE58, {_SIGNER_OFFSET: publisher}, decode_model)

    async def list_runs(
        self, *, opener: Pubkey | None = None, model: Pubkey | None = None
    ) -> dict[Pubkey, RunHead]:
        wanted = {_SIGNER_OFFSET: opener, _RUN_MODEL_OFFSET: model}
        return await self._list(_RUN_TAG_BASE58, wanted, decode_run_head, RUN_HEAD_BYTES)

    async def quote(
        self,
        model: Pubkey,
        prompt: str,
        *,
        max_tokens: int,
        temperature: float | None = None,
        seed: int = 0,
        rehearse: bool = True,
    ) -> Quote:
        """Unless `rehearse` is off, this downloads the model and plays the run here."""
        order = Order(model, prompt, max_tokens, q16(temperature or 0), seed)
        found, account_bytes = await self._fit(model, prompt, max_tokens)
        config = await self.get_config()
        rates = config.turn_reward, found.royalty, config.protocol_share_bps
        quote = Quote(account_bytes, await self._rpc.rent(account_bytes), *rates, None)

        def scaled(runs: Iterable[RunHead]) -> int | None:
            return estimate_budget(runs, config, found.royalty, prompt_length(prompt), max_tokens)

        begun, why = [], "it was not asked for"
        if rehearse:
            try:
                played = await play_run(self._rpc, self.program_id, order, found, account_bytes)
            except (Refused, NotFound, CallFailed) as error:
                why = str(error)
            else:
                head, budget = played.head, played.budget
                if head.ended:
                    if temperature is None and head.generated < max_tokens:
                        budget = scaled([head]) or budget  # a sampled run may go on for longer
                    cost = head.budget_deposited - head.budget_remaining
                    return replace(
                        quote, budget=budget, cost=cost, turns=head.turns, tokens=head.generated
                    )
                begun, why = [head], "the run takes too long to play here"
        budget_guess = scaled([*await self._complete_runs(model), *begun])
        return replace(quote, budget=budget_guess, unrehearsed=why)

    async def _complete_runs(self, model: Pubkey) -> list[RunHead]:
        try:
            runs = await self.list_runs(model=model)
        except CallFailed as failure:
            if not failure.lasting:
                raise
            return []  # some providers' plans have no scans
        return [run for run in runs.values() if run.state is RunState.COMPLETE]

    async def follow_run(self, run: Pubkey, *, interval_s: float = 0.5) -> AsyncIterator[Run]:
        """The run now and whenever it has changed, until it ends. Its text only ever grows."""
        seen = await self._output(run, await self.get_run_head(run), growing=True)
        yield seen
        while not seen.head.ended:
            await asyncio.sleep(interval_s)
            head = await self.get_run_head(run)
            if _age(head) <= _age(seen.head):
                continue
            if head.generated == seen.head.generated and not head.ended:
                latest = Run(head, seen.prompt, seen.tokens, seen.text)
            else:
                latest = await self._output(run, head, growing=True)
            if _age(latest.head) > _age(seen.head):
                yield (seen := latest)

    async def _fit(self, model: Pubkey, prompt: str, max_tokens: int) -> tuple[Model, int]:
        """The model, and the size of the run's account."""
        prompt_bytes = prompt_length(prompt)
        found = await self.get_model(model)
        if not found.sealed:
            raise Refused(f"the model {model} is not sealed yet")
        account_bytes = run_account_size(found.config, prompt_bytes, max_tokens)
        if account_bytes > MAX_ACCOUNT_BYTES:
            raise ValueError(
                f"the run would take {account_bytes:,} bytes, and an account holds "
                f"{MAX_ACCOUNT_BYTES:,}; ask for fewer tokens"
            )
        return found, account_bytes

    async def _output(self, run: Pubkey, earlier: RunHead, *, growing: bool) -> Run:
        def decode(data: bytes) -> Run:
            head = decode_run_head(data)
            return decode_output(head, data, whole_characters=growing and not head.ended)

        return await self._get("run", run, decode, output_bytes(earlier))

    async def _get(
        self, kind: str, address: Pubkey, decode: Callable[[bytes], T], length: int | None = None
    ) -> T:
        account = await self._rpc.account(address, length)
        if account is not None and account.owner == self.program_id:
            with suppress(DecodeError):
                return decode(account.data)
        raise NotFound(f"the program {self.program_id} has no {kind} at {address}")

    async def _list(
        self,
        tag: str,
        wanted: dict[int, Pubkey | None],
        decode: Callable[[bytes], T],
        length: int | None = None,
    ) -> dict[Pubkey, T]:
        patterns: dict[int, Pubkey | str] = {0: tag}
        patterns |= {offset: address for offset, address in wanted.items() if address is not None}
        found = {}
        for address, account in (await self._rpc.scan(self.program_id, patterns, length)).items():
            with suppress(DecodeError):
                found[address] = decode(account.data)
        return found


def _age(head: RunHead) -> tuple[int, int, bool, int]:
    """Only rises, so it tells news from the reply of a node that is behind."""
    return head.turns, head.budget_deposited, head.ended, head.state
