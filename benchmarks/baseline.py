"""A plain cranker: read the head, simulate, send, wait for confirmed, and begin again.

It shares only the protocol library with the daemon. It pays no priority fee, which gives it the
most profit that a turn can have, and leaves retries to the node.
"""

import asyncio
import base64
from collections.abc import Iterator, Sequence
from itertools import chain, permutations

from solders.compute_budget import set_compute_unit_limit
from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker import curta
from tests.support.validator_rpc import PlainRpc, base64_of

_COMPUTE_LIMIT = 1_400_000
_POLL_S = 0.05
_POLLS_BETWEEN_HEIGHTS = 20
_CONFIRMED = {"commitment": "confirmed"}
_WRONG_SECTIONS = {"Custom": curta.ProgramError.INVALID_WEIGHTS}


def guesses(last: tuple[int, ...], matrices: int) -> Iterator[tuple[int, ...]]:
    """Every choice of one or two matrix sections, those near the last choice first."""
    here = last[-1]
    following = here % matrices + 1
    numbers = range(1, matrices + 1)
    near = [(here,), (here, following), (following,)] if following != here else []
    return iter(dict.fromkeys(chain(near, permutations(numbers, 1), permutations(numbers, 2))))


class PlainCranker:
    def __init__(self, rpc: PlainRpc, program_id: Pubkey, wallet: Keypair, run: Pubkey) -> None:
        self._rpc, self._program_id, self._wallet, self._run = rpc, program_id, wallet, run
        self._last_sections: tuple[int, ...] = (1,)
        self._nonce = 0

    async def run(self) -> None:
        """Turns the run until it ends or cannot pay."""
        head = await self._head()
        model = curta.decode_model(await self._data(head.model, curta.MODEL_BYTES))
        sections = [section.address for section in model.sections]
        while True:
            head, latest = await asyncio.gather(
                self._head(), self._rpc.call("getLatestBlockhash", _CONFIRMED)
            )
            if head.state != curta.RunState.RUNNING or head.budget_remaining < head.next_turn_cost:
                return
            blockhash = Hash.from_string(latest["value"]["blockhash"])
            if turn := await self._find_turn(head, sections, blockhash):
                options = {"encoding": "base64", "skipPreflight": True}  # it was just simulated
                await self._rpc.call("sendTransaction", base64_of(turn), options)
                await self._wait_for(turn, latest["value"]["lastValidBlockHeight"])
            else:
                await asyncio.sleep(_POLL_S)

    async def _head(self) -> curta.RunHead:
        return curta.decode_run_head(await self._data(self._run, curta.RUN_HEAD_BYTES))

    async def _data(self, address: Pubkey, length: int) -> bytes:
        options = {"encoding": "base64", "dataSlice": {"offset": 0, "length": length}}
        found = await self._rpc.call("getAccountInfo", str(address), options | _CONFIRMED)
        return base64.b64decode(found["value"]["data"][0])

    async def _find_turn(
        self, head: curta.RunHead, sections: Sequence[Pubkey], blockhash: Hash
    ) -> Transaction | None:
        payer = self._wallet.pubkey()
        self._nonce += 1
        for guess in guesses(self._last_sections, len(sections) - 1):
            call = curta.turn_instruction(
                self._program_id,
                cranker=payer,
                run=self._run,
                model=head.model,
                metadata=sections[0],
                weights=[sections[number] for number in guess],
                expected_turn=head.turns,
                nonce=self._nonce,
            )
            turn = Transaction.new_signed_with_payer(
                [set_compute_unit_limit(_COMPUTE_LIMIT), call], payer, [self._wallet], blockhash
            )
            options = {"encoding": "base64"} | _CONFIRMED
            simulation = await self._rpc.call("simulateTransaction", base64_of(turn), options)
            error = simulation["value"]["err"]
            if error is None:
                self._last_sections = guess
                return turn
            if error != {"InstructionError": [1, _WRONG_SECTIONS]}:
                break
        return None

    async def _wait_for(self, turn: Transaction, last_valid_height: int) -> None:
        while True:
            for _ in range(_POLLS_BETWEEN_HEIGHTS):
                await asyncio.sleep(_POLL_S)
                [status] = await self._rpc.statuses(turn.signatures)
                if status and status["confirmationStatus"] != "processed":
                    return
            if await self._rpc.call("getBlockHeight", _CONFIRMED) > last_valid_height:
                return
