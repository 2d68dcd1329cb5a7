"""Seals a model in this process, with the deployed program, before its rent is paid.

The weights' format and hash are the program's own, and a node can simulate a seal only after the
whole upload. So this is the one way to learn in time that sections are wrong.
"""

import asyncio
import json

from solders.account import Account
from solders.litesvm import LiteSVM
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction_metadata import FailedTransactionMetadata

from cranker.curta.accounts import MODEL_BYTES, decode_model
from cranker.curta.client.drafts import Draft
from cranker.curta.client.errors import NotFound, Refused, refusal
from cranker.curta.client.rpc import CallFailed, Rpc
from cranker.curta.client.upload import Upload
from cranker.curta.runtime import FEATURE_BYTES, is_active, newer_features, runtime_with

_UPGRADEABLE_LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
_ELF_OFFSET = 45
_FIRST_WRITTEN_OFFSET, _DESCRIPTOR_BYTES = 552, 48
_MOST_STEPS = 20_000  # 64 full sections take 10,240
_CANNOT = "the program cannot be run here to check the sections; turn rehearsal off to go on"


async def _deployed_program(rpc: Rpc, program_id: Pubkey) -> bytes:
    program = await rpc.account(program_id)
    if program and program.owner != _UPGRADEABLE_LOADER:
        return program.data
    if (
        program
        and len(program.data) == 36
        and (data := await rpc.account(Pubkey(program.data[4:])))
    ):
        return data.data[_ELF_OFFSET:]
    raise NotFound(f"there is no program at {program_id}")


async def _active_features(rpc: Rpc) -> list[Pubkey]:
    features = newer_features()
    try:
        accounts = await rpc.accounts(features, FEATURE_BYTES)
    except CallFailed as failure:
        if not failure.lasting:
            raise
        return []  # a plan that caps keys; most programs need none of them
    pairs = zip(features, accounts, strict=True)
    return [feature for feature, each in pairs if each and is_active(each.owner, each.data)]


async def local_program(rpc: Rpc, program_id: Pubkey) -> LiteSVM:
    """A runtime that holds the deployed program."""
    elf = await _deployed_program(rpc, program_id)
    svm = runtime_with(await _active_features(rpc))
    svm.warp_to_slot(0)  # a program is visible only after the slot that deploys it
    try:
        svm.add_program(program_id, elf)
    except Exception:  # solders does not export the type
        raise Refused("the program cannot be run here") from None
    svm.warp_to_slot(max(1, rpc.read_slot))
    return svm


def refusal_of(what: str, failure: FailedTransactionMetadata) -> Refused:
    return refusal(what, json.loads(failure.to_json())["err"])


async def rehearse_sealing(rpc: Rpc, upload: Upload) -> list[int]:
    """The units of each step. Raises if the program would not seal the model."""
    try:
        svm = await local_program(rpc, upload.program_id)
    except Refused:
        raise Refused(_CANNOT) from None

    def run(draft: Draft) -> int:
        result = svm.send_transaction(draft.signed(svm.latest_blockhash()))
        if not isinstance(result, FailedTransactionMetadata):
            return result.compute_units_consumed()
        refused = refusal_of("nothing was sent, as a rehearsal of sealing failed", result)
        raise refused if refused.code else Refused(f"{_CANNOT} ({result.err()})")

    def model_data() -> bytes:
        account = svm.get_account(upload.model)
        return account.data if account else b""

    def place(address: Pubkey, data: bytes) -> None:
        rent = svm.minimum_balance_for_rent_exemption(len(data))
        svm.set_account(address, Account(rent, data, upload.program_id))

    svm.set_account(upload.publisher.pubkey(), Account(10**15, b"", SYSTEM_PROGRAM))
    run(upload.create_model(svm.minimum_balance_for_rent_exemption(MODEL_BYTES)))
    # The protocol says what the writes leave behind, and there may be 800,000 of them.
    written = bytearray(model_data())
    for number, section in enumerate(upload.sections):
        at = _FIRST_WRITTEN_OFFSET + _DESCRIPTOR_BYTES * number
        written[at : at + 8] = len(section).to_bytes(8, "little")
        place(upload.weights[number], upload.written_account(number))
    place(upload.model, bytes(written))

    units: list[int] = []
    while not (model := decode_model(model_data())).sealed:
        if len(units) == _MOST_STEPS:
            raise Refused(_CANNOT)
        step = next(upload.seal_steps(model))
        units.append(run(Draft([step], [upload.publisher])))
        await asyncio.sleep(0)
    return units
