"""Takes a model from whatever the chain holds of it to sealed: create, write, seal."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from cranker.curta.accounts import (
    MODEL_BYTES,
    VAULT_BYTES,
    WEIGHTS_HEADER_BYTES,
    Model,
    decode_model,
)
from cranker.curta.arguments import WriteWeights, decode_instruction
from cranker.curta.client.delivery import Delivery
from cranker.curta.client.drafts import MAX_UNITS, Draft
from cranker.curta.client.errors import Refused
from cranker.curta.client.journal import Journal
from cranker.curta.client.rehearsal import rehearse_sealing
from cranker.curta.client.rpc import Rpc
from cranker.curta.client.spending import Cost, Spender
from cranker.curta.client.upload import Upload

_CHUNKS_IN_V1 = 4
_SEAL_STEPS_AT_ONCE = 24  # each is two of a transaction's 64 instructions, with its event
# For the estimate of fees only: what is sent gets its limit from a simulation.
_WRITE_UNITS = 20_000
_SEAL_STEP_UNITS = 200_000


@dataclass(frozen=True, slots=True)
class Progress:
    stage: Literal["writing", "sealing"]
    done_bytes: int
    total_bytes: int


class Publishing:
    def __init__(
        self,
        rpc: Rpc,
        spender: Spender,
        upload: Upload,
        journal: Journal | None,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self._rpc = rpc
        self._spender = spender
        self._upload = upload
        self._journal = journal
        self._progress = progress or (lambda _: None)
        self._total_bytes = sum(map(len, upload.sections))
        self._written_bytes = 0
        self._price = 0

    async def finish(self, rehearse: bool) -> None:
        upload = self._upload
        await Delivery(self._spender.tracer, self._journal).recover()
        if self._journal:
            self._journal.clear()  # from here the chain says what is left
        model = await self._model()
        if model and model.sealed:
            return
        creation, rent = await self._plan_model() if model is None else (None, 0)
        openings, writes, weights_rent = await self._plan_weights()
        if creation:
            creation = await self._spender.sized(creation)
        seal_units = [_SEAL_STEP_UNITS for _ in upload.seal_steps(model)]
        if rehearse:
            seal_units = await rehearse_sealing(self._rpc, upload)
            del seal_units[: model.seal_step if model else 0]
        await self._ask(creation, openings, writes, seal_units, rent + weights_rent)

        self._wrote(0)
        if creation:
            await self._deliver([creation])
        await self._deliver([await self._spender.sized(each) for each in openings])
        if writes:
            sample = await self._spender.sized(upload.write(*_widest(writes)))
            await self._deliver(self._writes(writes, sample))
        await self._seal()

    async def _model(self) -> Model | None:
        account = await self._rpc.account(self._upload.model)
        created = account is not None and account.owner == self._upload.program_id
        return decode_model(account.data) if account and created else None

    async def _plan_model(self) -> tuple[Draft, int]:
        rent = await self._rpc.rent(MODEL_BYTES)
        with_vault = rent + await self._rpc.rent(VAULT_BYTES)
        await self._spender.balance_for(self._upload.publisher.pubkey(), with_vault)
        return self._upload.create_model(rent), with_vault

    async def _plan_weights(self) -> tuple[list[Draft], list[tuple[int, list[int]]], int]:
        """The accounts to create, the section and chunks of each write, and the rent."""
        upload = self._upload
        takes_v1 = await self._spender.takes_v1(upload.publisher, upload.program_id)
        width = _CHUNKS_IN_V1 if takes_v1 else 1
        openings, writes, total_rent = [], [], 0
        self._written_bytes = self._total_bytes
        for section, address in enumerate(upload.weights):
            account = await self._rpc.account(address, WEIGHTS_HEADER_BYTES)
            header = account.data if account and account.owner == upload.program_id else b""
            missing = upload.missing_chunks(section, header)
            self._written_bytes -= sum(len(upload.chunk(section, chunk)) for chunk in missing)
            if not header:
                rent = await self._rpc.rent(upload.account_bytes(section))
                total_rent += rent
                # Until its first write, a stranger's model could claim the account. So that write
                # goes with its creation if there is room, and the last chunk is the shortest.
                opening = upload.create_weights(section, rent, missing[-1:])
                if opening.needs_v1 and not takes_v1:
                    opening = upload.create_weights(section, rent, [])
                else:
                    missing.pop()
                openings.append(opening)
            writes += [(section, missing[at : at + width]) for at in range(0, len(missing), width)]
        return openings, writes, total_rent

    async def _ask(
        self,
        creation: Draft | None,
        openings: list[Draft],
        writes: list[tuple[int, list[int]]],
        seal_units: list[int],
        rent: int,
    ) -> None:
        upload = self._upload
        sealing = Draft([next(upload.seal_steps(None))], [upload.publisher])
        self._price = await self._spender.price(sealing)
        most_units = max(seal_units, default=0)
        steps_at_once = max(1, min(_SEAL_STEPS_AT_ONCE, MAX_UNITS // max(most_units, 1)))
        # One more, for the end of the tokenizer or a new royalty.
        seals = math.ceil(len(seal_units) / steps_at_once) + 1
        kinds = [(sealing.with_room_for(most_units * min(steps_at_once, len(seal_units))), seals)]
        if creation:
            kinds.append((creation, 1))
        if openings:
            kinds.append((openings[0].with_room_for(_WRITE_UNITS), len(openings)))
        if writes:
            widest = upload.write(*_widest(writes))
            kinds.append(
                (widest.with_room_for(_WRITE_UNITS * len(widest.instructions)), len(writes))
            )
        fees = 0
        for draft, count in kinds:
            fees += count * await self._spender.fee(replace(draft, price=self._price))
        payer = upload.publisher.pubkey()
        transactions = sum(count for _, count in kinds)
        balance = await self._rpc.balance(payer)
        await self._spender.ask(Cost(payer, balance, transactions, fees, rent, 0, 0))

    def _writes(self, writes: list[tuple[int, list[int]]], sample: Draft) -> Iterator[Draft]:
        for section, chunks in writes:
            yield replace(self._upload.write(section, chunks), units=sample.units)

    async def _seal(self) -> None:
        """Steps must land in order, so one transaction takes as many as simulation allows."""
        upload = self._upload
        while (model := await self._model()) and not model.sealed:
            hashed = sum(map(len, upload.sections[: model.seal_section])) + model.seal_offset
            self._progress(Progress("sealing", hashed, self._total_bytes))
            steps = list(islice(upload.seal_steps(model), _SEAL_STEPS_AT_ONCE))
            if model.royalty != upload.royalty:  # an interrupted call had another
                steps.insert(0, upload.set_royalty())
            match await self._spender.simulate(Draft(steps, [upload.publisher])):
                case {"InstructionError": [int(failing), _]}, _:
                    steps = steps[: max(1, failing)]
            await self._deliver([await self._spender.sized(Draft(steps, [upload.publisher]))])
        if model is None:
            raise Refused(f"the model {upload.model} has gone from the chain")
        self._progress(Progress("sealing", self._total_bytes, self._total_bytes))

    async def _deliver(self, drafts: Iterable[Draft]) -> None:
        priced = (replace(draft, price=self._price) for draft in drafts)
        await Delivery(self._spender.tracer, self._journal).deliver(priced, self._landed)

    def _landed(self, draft: Draft) -> None:
        ours = (each for each in draft.instructions if each.program_id == self._upload.program_id)
        steps = [decode_instruction(each.data) for each in ours]
        if chunks := [step.chunk for step in steps if isinstance(step, WriteWeights)]:
            self._wrote(sum(map(len, chunks)))

    def _wrote(self, chunk_bytes: int) -> None:
        self._written_bytes += chunk_bytes
        self._progress(Progress("writing", self._written_bytes, self._total_bytes))


def _widest(writes: list[tuple[int, list[int]]]) -> tuple[int, list[int]]:
    return max(writes, key=lambda write: len(write[1]))
