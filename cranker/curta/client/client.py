"""The client's calls that spend: opening and ending runs, and publishing models."""

from collections.abc import Callable, Sequence
from pathlib import Path

from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import create_account

from cranker.curta import instructions as build
from cranker.curta.accounts import ModelConfig
from cranker.curta.client.drafts import Draft
from cranker.curta.client.errors import NotFound, Refused
from cranker.curta.client.publishing import Progress, Publishing
from cranker.curta.client.quotes import q16
from cranker.curta.client.reading import Reader
from cranker.curta.client.rpc import Connection
from cranker.curta.client.spending import Approve, Spender
from cranker.curta.client.upload import Upload
from cranker.curta.errors import ProgramError
from cranker.curta.runs import RunHead, RunState


class Client(Reader):
    """Curta, through an `AsyncClient` that stays the caller's to close.

    A call that spends simulates first, shows `approve` the cost, and returns once it is confirmed.
    `price` is in micro-lamports a compute unit; without one, recent blocks set it.

    With `journal`, a call writes each transaction to that file before it sends it, and a later call
    with the same file finishes that work and does not repeat it. Delete the file when done.
    """

    def __init__(
        self,
        rpc: Connection,
        program_id: Pubkey,
        *,
        approve: Approve | None = None,
        price: int | None = None,
    ) -> None:
        super().__init__(rpc, program_id)
        if price is not None and not 0 <= price < 2**40:
            raise ValueError(f"a price is 0 to {2**40 - 1:,} micro-lamports, not {price:,}")
        self._spender = Spender(self._rpc, approve, price)

    async def open_run(
        self,
        opener: Keypair,
        model: Pubkey,
        prompt: str,
        *,
        max_tokens: int,
        budget: int,
        temperature: float = 0.0,
        seed: int = 0,
        journal: Path | None = None,
    ) -> Pubkey:
        """Returns the run's address."""
        temperature_q16 = q16(temperature)
        found, account_bytes = await self._fit(model, prompt, max_tokens)

        async def exists(note: str) -> bool:
            return not await self._is_gone(Pubkey.from_string(note))

        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log, exists):
            if await exists(earlier[1]):
                return Pubkey.from_string(earlier[1])
            if log:
                log.clear()  # that run has been closed since
        run = Keypair()
        opening = build.open_run_instruction(
            self.program_id,
            opener=opener.pubkey(),
            model=model,
            run=run.pubkey(),
            metadata=found.sections[0].address,
            max_tokens=max_tokens,
            temperature_q16=temperature_q16,
            seed=seed,
            budget=budget,
            prompt=prompt,
        )
        rent = await self._rpc.rent(account_bytes)
        if rent + budget >= 2**64:
            raise ValueError(f"no account can hold a budget of {budget:,} lamports")
        # In the same transaction, so that no rent is ever left in an account that is not a run.
        creating = create_account(
            {
                "from_pubkey": opener.pubkey(),
                "to_pubkey": run.pubkey(),
                "lamports": rent + budget,
                "space": account_bytes,
                "owner": self.program_id,
            }
        )
        draft = Draft([creating, opening], [opener, run])
        await self._spender.pay(draft, log, str(run.pubkey()), exists, rent=rent, budget=budget)
        return run.pubkey()

    async def fund_run(
        self, funder: Keypair, run: Pubkey, lamports: int, *, journal: Path | None = None
    ) -> Signature:
        if lamports < 1:
            raise ValueError("an amount to fund is at least 1 lamport")

        async def deposited(note: str) -> bool:
            return (await self.get_run_head(run)).budget_deposited >= int(note)

        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log, deposited):
            return earlier[0]
        head = await self.get_run_head(run)
        if head.ended:
            raise Refused(f"the run is {head.state.name.lower()}, so it takes no more budget")
        funding = build.fund_instruction(
            self.program_id, funder=funder.pubkey(), run=run, amount=lamports
        )
        note = str(head.budget_deposited + lamports)
        draft = Draft([funding], [funder])
        return await self._spender.pay(draft, log, note, deposited, budget=lamports)

    async def cancel_run(
        self, opener: Keypair, run: Pubkey, *, journal: Path | None = None
    ) -> Signature | None:
        """None if it was cancelled already."""
        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log):
            return earlier[0]
        head = await self._own_run(opener, run)
        if head.state is RunState.CANCELLED:
            return None
        if head.ended:
            raise Refused("the run is complete, so there is nothing to cancel")
        cancel = build.cancel_instruction(self.program_id, opener=opener.pubkey(), run=run)
        return await self._spender.pay(Draft([cancel], [opener]), log)

    async def settle_run(
        self, caller: Keypair, run: Pubkey, *, journal: Path | None = None
    ) -> Signature | None:
        """None if it was settled already."""
        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log):
            return earlier[0]
        head = _ended(await self.get_run_head(run))
        if head.settled:
            return None
        settle = build.settle_instruction(
            self.program_id, caller=caller.pubkey(), run=run, model=head.model
        )
        return await self._spender.pay(Draft([settle], [caller]), log)

    async def close_run(
        self, opener: Keypair, run: Pubkey, *, journal: Path | None = None
    ) -> Signature:
        """Take back the rent and the unspent budget of a run that has ended. Settles if need be."""

        async def gone(_: str) -> bool:
            return await self._is_gone(run)

        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log, gone):
            return earlier[0]
        who = opener.pubkey()
        while True:
            head = _ended(await self._own_run(opener, run))
            steps = [build.close_run_instruction(self.program_id, opener=who, run=run)]
            refund = await self._rpc.balance(run)
            if not head.settled:
                steps.insert(
                    0,
                    build.settle_instruction(
                        self.program_id, caller=who, run=run, model=head.model
                    ),
                )
                refund -= head.royalties_accrued + head.protocol_accrued
            try:
                draft = Draft(steps, [opener])
                return await self._spender.pay(draft, log, shows=gone, received=refund)
            except Refused as error:
                # Anyone may settle, and may just have.
                raced = error.code is ProgramError.INVALID_STATE and not head.settled
                if not (raced and (await self.get_run_head(run)).settled):
                    raise

    async def publish_model(
        self,
        publisher: Keypair,
        *,
        name: str,
        config: ModelConfig,
        sections: Sequence[bytes],
        weights_hash: bytes,
        royalty: int = 0,
        rehearse: bool = True,
        progress: Callable[[Progress], None] | None = None,
        journal: Path | None = None,
    ) -> Pubkey:
        """Create, write and seal a model, or finish doing so. Returns its address.

        The address follows from the key, name, configuration, sections and hash, so the same call
        resumes from the chain. No instruction returns a model's rent: unless `rehearse` is off, the
        deployed program first seals it here, and nothing is sent if that fails.
        """
        upload = Upload(self.program_id, publisher, name, config, sections, weights_hash, royalty)
        log = await self._spender.journal(journal)
        await Publishing(self._rpc, self._spender, upload, log, progress).finish(rehearse)
        return upload.model

    async def set_royalty(
        self, publisher: Keypair, model: Pubkey, royalty: int, *, journal: Path | None = None
    ) -> Signature | None:
        """Lamports a token, on runs opened from now on. None if it has that value already."""
        setting = build.set_royalty_instruction(
            self.program_id, publisher=publisher.pubkey(), model=model, royalty=royalty
        )
        log = await self._spender.journal(journal)
        earlier = await self._spender.earlier(log)
        if await self._own_royalty(publisher, model) == royalty:
            return earlier[0] if earlier else None
        return await self._spender.pay(Draft([setting], [publisher]), log)

    async def claim_royalties(
        self,
        publisher: Keypair,
        model: Pubkey,
        lamports: int | None = None,
        *,
        journal: Path | None = None,
    ) -> Signature | None:
        """Claim so many lamports, or else all. None if there are none."""
        if lamports is not None and lamports < 1:
            raise ValueError("an amount to claim is at least 1 lamport")

        async def claimed(note: str) -> bool:
            return await self.get_royalties(model) < int(note or 0)

        log = await self._spender.journal(journal)
        if earlier := await self._spender.earlier(log, claimed):
            return earlier[0]
        await self._own_royalty(publisher, model)
        unclaimed = await self.get_royalties(model)
        if lamports and lamports > unclaimed:
            raise Refused(f"the model has {unclaimed:,} lamports to claim, not {lamports:,}")
        if not unclaimed:
            return None
        claim = build.claim_royalties_instruction(
            self.program_id, publisher=publisher.pubkey(), model=model, amount=lamports or 0
        )
        draft = Draft([claim], [publisher])
        received = lamports or unclaimed
        return await self._spender.pay(draft, log, str(unclaimed), claimed, received=received)

    async def _own_run(self, opener: Keypair, run: Pubkey) -> RunHead:
        head = await self.get_run_head(run)
        if head.opener != opener.pubkey():
            raise Refused(f"the run was opened by {head.opener}, not by {opener.pubkey()}")
        return head

    async def _own_royalty(self, publisher: Keypair, model: Pubkey) -> int:
        found = await self.get_model(model)
        if found.publisher != publisher.pubkey():
            raise Refused(f"the model's publisher is {found.publisher}, not {publisher.pubkey()}")
        return found.royalty

    async def _is_gone(self, run: Pubkey) -> bool:
        try:
            await self.get_run_head(run)
        except NotFound:
            return True
        return False


def _ended(head: RunHead) -> RunHead:
    if not head.ended:
        raise Refused(f"the run is {head.state.name.lower()}; let it complete, or cancel it first")
    return head
