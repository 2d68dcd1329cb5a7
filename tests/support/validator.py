"""Real Agave running the stand-in, with the face of the localnet's handle."""

import struct
from typing import NamedTuple

from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.message import Message, MessageV0
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_ID
from solders.system_program import CreateAccountParams, TransferParams, create_account, transfer
from solders.sysvar import CLOCK, RENT

from cranker import curta
from cranker.localnet.books import Books, Entry
from cranker.localnet.standin import runs
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.program import (
    AUTHORITY,
    LOADER_ID,
    PROGRAM_DATA_ADDRESS,
    PROGRAM_ID,
    program_elf,
)
from cranker.localnet.transactions import Call
from tests.support.validator_rpc import message_of

_BUFFER_HEADER_BYTES = 37
_WRITE_BYTES = 950


class Paid(NamedTuple):
    """A landed transaction, with `meta` as getTransaction gives it."""

    message: Message | MessageV0
    slot: int
    meta: dict

    def calls_to(self, program):
        keys = self.message.account_keys
        return [
            each for each in self.message.instructions if keys[each.program_id_index] == program
        ]

    def turns(self):
        calls = (curta.decode_instruction(each.data) for each in self.calls_to(PROGRAM_ID))
        return [call for call in calls if isinstance(call, curta.Turn)]

    def transfers(self):
        keys = self.message.account_keys
        calls = (
            Call(SYSTEM_ID, tuple(keys[index] for index in each.accounts), each.data)
            for each in self.calls_to(SYSTEM_ID)
        )
        return list(filter(None, map(Call.transfer, calls)))

    def entry(self):
        keys, meta, calls = self.message.account_keys, self.meta, self.calls_to(PROGRAM_ID)
        prices = [each.data[1:] for each in self.calls_to(COMPUTE_BUDGET_ID) if each.data[0] == 3]
        match meta["err"]:
            case {"InstructionError": [_, {"Custom": failure} | str(failure)]}:
                pass
            case error:
                failure = error and str(error)
        moved = sum(
            lamports * ((source == keys[0]) - (to == keys[0]))
            for source, to, lamports in ([] if meta["err"] else self.transfers())
        )
        return Entry(
            slot=self.slot,
            net_lamports=meta["postBalances"][0] - meta["preBalances"][0] + moved,
            run=keys[calls[0].accounts[1]] if calls else None,
            price=int.from_bytes(b"".join(prices), "little"),
            signer=keys[0],
            turns_won=0 if meta["err"] else len(self.turns()),
            fee_lamports=meta["fee"],
            tip_lamports=0,
            failure=failure,
            funding=not calls,
        )


class RealChain:
    """What a test does on any real cluster. A subclass gives `rpc`, `rpc_url` and `ws_url`."""

    program_id = PROGRAM_ID

    def __init__(self, reward):
        self._reward = reward
        self.opened = []

    async def fund(self, wallet, lamports):
        address = _address(wallet)
        gift = TransferParams(from_pubkey=AUTHORITY.pubkey(), to_pubkey=address, lamports=lamports)
        await self.rpc.transact([transfer(gift)], AUTHORITY)

    async def new_wallet(self, lamports=10**10):
        wallet = Keypair()
        await self.fund(wallet, lamports)
        return wallet

    async def open_run(self, model="quick", *, max_tokens, budget=None, prompt=runs.PROMPT, seed=0):
        shape, run = standin_model(model) if isinstance(model, str) else model, Keypair()
        if budget is None:
            budget = runs.full_budget(shape, prompt, max_tokens, self._reward)
        opening = runs.open_run_instructions(
            shape,
            AUTHORITY.pubkey(),
            run.pubkey(),
            max_tokens=max_tokens,
            prompt=prompt,
            seed=seed,
            budget=budget,
            rent_lamports=await self._rent(runs.run_bytes(shape, prompt, max_tokens)),
        )
        await self.rpc.transact(opening, AUTHORITY, run)
        self.opened.append(run.pubkey())
        return run.pubkey()

    async def fund_run(self, run, lamports):
        funding = curta.fund_instruction(
            PROGRAM_ID, funder=AUTHORITY.pubkey(), run=run, amount=lamports
        )
        await self.rpc.transact([funding], AUTHORITY)

    async def cancel_run(self, run):
        cancelling = curta.cancel_instruction(PROGRAM_ID, opener=AUTHORITY.pubkey(), run=run)
        await self.rpc.transact([cancelling], AUTHORITY)

    async def close_run(self, run):
        """Settles the ended run if nobody has, and closes it."""
        head, opener = await self.run_head(run), AUTHORITY.pubkey()
        settling = curta.settle_instruction(PROGRAM_ID, caller=opener, run=run, model=head.model)
        closing = curta.close_run_instruction(PROGRAM_ID, opener=opener, run=run)
        await self.rpc.transact([closing] if head.settled else [settling, closing], AUTHORITY)

    async def run_head(self, run):
        data = await self.rpc.data(run, curta.RUN_HEAD_BYTES)
        return data and curta.decode_run_head(data)

    async def upgrade_program(self, version=2):
        """Upgrades through the loader, as `solana program deploy` does. Returns the slot."""
        elf, buffer, authority = program_elf(version), Keypair(), AUTHORITY.pubkey()
        size = _BUFFER_HEADER_BYTES + len(elf)
        creation = CreateAccountParams(
            from_pubkey=authority,
            to_pubkey=buffer.pubkey(),
            lamports=await self._rent(size),
            space=size,
            owner=LOADER_ID,
        )
        signer = AccountMeta(authority, True, False)
        accounts = [AccountMeta(buffer.pubkey(), False, True), signer]
        initialise = Instruction(LOADER_ID, struct.pack("<I", 0), accounts)
        await self.rpc.transact([create_account(creation), initialise], AUTHORITY, buffer)

        writes = []
        for offset in range(0, len(elf), _WRITE_BYTES):
            chunk = elf[offset : offset + _WRITE_BYTES]
            data = struct.pack("<IIQ", 1, offset, len(chunk)) + chunk
            writes.append(await self.rpc.sign([Instruction(LOADER_ID, data, accounts)], AUTHORITY))
            await self.rpc.send(writes[-1])
        for write in writes:
            await self.rpc.land(write)

        written = (PROGRAM_DATA_ADDRESS, PROGRAM_ID, buffer.pubkey(), authority)
        accounts = [AccountMeta(address, False, True) for address in written]
        accounts += [AccountMeta(RENT, False, False), AccountMeta(CLOCK, False, False), signer]
        upgrade = Instruction(LOADER_ID, struct.pack("<I", 3), accounts)
        return await self.rpc.transact([upgrade], AUTHORITY)

    async def balance(self, wallet):
        return await self.rpc.balance(_address(wallet))

    async def slot(self):
        return await self.rpc.slot()

    async def wait_slots(self, count):
        await self.rpc.reach(await self.slot() + count)
        return await self.slot()

    async def paid_by(self, wallet):
        """The confirmed transactions whose fee the wallet or its fuses paid, oldest first.

        A fuse is any account that such a transaction moves lamports to or from.
        """
        found, payers = [], [_address(wallet)]
        entries = await self.rpc.all_since_first_of(payers[0])
        landed = [Paid(message_of(entry), entry["slot"], entry["meta"]) for entry in entries]
        for payer in payers:  # grows as fuses come to light
            for paid in landed:
                if paid.message.account_keys[0] == payer:
                    found.append(paid)
                    tied = {account for each in paid.transfers() for account in each[:2]}
                    payers += tied - {*payers, AUTHORITY.pubkey()}
        return sorted(found, key=lambda paid: paid.slot)

    async def books(self, wallets):
        """The sum over these wallets and their fuses, from the validator's own record."""
        books = Books()
        for wallet in [wallets] if isinstance(wallets, Pubkey | Keypair) else wallets:
            books.entries += [paid.entry() for paid in await self.paid_by(wallet)]
        books.entries.sort(key=lambda entry: entry.slot)
        for entry in books.entries:
            books.count(entry, 1)
        return books

    async def _rent(self, data_bytes):
        return await self.rpc.call("getMinimumBalanceForRentExemption", data_bytes)


def _address(wallet):
    return wallet.pubkey() if isinstance(wallet, Keypair) else wallet
