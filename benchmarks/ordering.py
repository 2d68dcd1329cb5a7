"""In what order does a leader run one sender's consecutive turns?

    uv run python -m benchmarks.ordering validator     (or twin, or a localnet profile)

Each trial sends correct consecutive turns on a fresh run, once each, and repairs nothing. The
first turn that runs out of order therefore fails, and so does every turn behind it.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.system_program import transfer
from solders.transaction import Transaction

from cranker import curta
from cranker.localnet.handle import Localnet
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.oracle import upcoming_turns
from tests.support.validator_process import Validator
from tests.support.validator_rpc import PlainRpc, poll

FULL, MIXED = "sections63", "stories15M"  # Only full turns; one in twelve small.
TOP_PRICE = 1_000


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    turns: int
    gap_ms: float  # Between sends.
    price_step: int  # Micro-lamports by which each turn underbids the one before.
    serial: bool = False  # Each send also waits for the reply to the one before.


CASES = (
    Case("burst", FULL, 8, 0, 0),
    Case("burst", FULL, 8, 0, 2),
    Case("serial", FULL, 8, 0, 0, serial=True),
    Case("serial", FULL, 8, 0, 2, serial=True),
    Case("paced", FULL, 8, 2, 0),
    Case("paced", FULL, 8, 2, 2),
    Case("paced", FULL, 8, 10, 0),
    Case("paced", FULL, 8, 10, 2),
    Case("stream", FULL, 100, 25, 0),
    Case("stream", FULL, 100, 25, 2),
    Case("stream", MIXED, 100, 25, 2),
    Case("backlog", FULL, 100, 6, 0, serial=True),
    Case("backlog", FULL, 100, 6, 1, serial=True),
    Case("backlog", FULL, 100, 6, 2, serial=True),
    Case("backlog", MIXED, 100, 6, 2, serial=True),
)


@dataclass(frozen=True)
class Trial:
    lost: int  # Sent, but never landed.
    won_by_slot: Counter[int]

    @property
    def won(self) -> int:
        return self.won_by_slot.total()


async def run_trial(net, rpc: PlainRpc, wallet, case: Case) -> Trial:
    run = await net.open_run(case.model, max_tokens=1)
    if case.model == MIXED:
        # Otherwise the small turns would meet the account limit at the same point every time.
        await send_turns(rpc, wallet, run, Case("lead-in", MIXED, random.randint(1, 24), 25, 2))
    await asyncio.sleep(random.uniform(0, 0.4))  # Any phase of the slot.
    return await send_turns(rpc, wallet, run, case)


async def send_turns(rpc: PlainRpc, wallet, run, case: Case) -> Trial:
    head = await poll(lambda: rpc.data(run, curta.RUN_HEAD_BYTES, "processed"))
    payer, blockhash = wallet.pubkey(), await rpc.blockhash()
    turns = upcoming_turns(standin_model(case.model), run, head, case.turns, cranker=payer)
    transactions = []
    for index, turn in enumerate(turns):
        price = set_compute_unit_price(TOP_PRICE - index * case.price_step)
        instructions = [set_compute_unit_limit(1_400_000), price, turn]
        transactions.append(
            Transaction.new_signed_with_payer(instructions, payer, [wallet], blockhash)
        )

    async with asyncio.TaskGroup() as sends:
        for transaction in transactions:
            send = sends.create_task(rpc.send(transaction))
            await asyncio.sleep(case.gap_ms / 1_000)
            if case.serial:
                await send

    statuses, before = [], None
    while statuses != before and not (statuses and all(statuses)):
        await rpc.reach(await rpc.slot() + 2)
        found = await rpc.statuses(transaction.signatures[0] for transaction in transactions)
        statuses, before = [each and (each["slot"], each["err"]) for each in found], statuses
    won_by_slot = Counter(slot for slot, error in filter(None, statuses) if error is None)
    return Trial(statuses.count(None), won_by_slot)


async def measure_timing(net, rpc: PlainRpc, wallet) -> str:
    """Sends a transfer every 10 ms, and sees which slot takes it."""
    announced, sent = {}, {}
    payer, blockhash = wallet.pubkey(), await rpc.blockhash()

    async def listen(socket):
        async for frame in socket:
            if params := frame.json().get("params"):
                announced[params["result"]["slot"]] = time.monotonic()

    async with rpc.http.ws_connect(net.ws_url) as socket, asyncio.TaskGroup() as tasks:
        await socket.send_json({"jsonrpc": "2.0", "id": 1, "method": "slotSubscribe"})
        listener = tasks.create_task(listen(socket))
        for lamports in range(1, 501):
            probe = transfer({"from_pubkey": payer, "to_pubkey": payer, "lamports": lamports})
            signed = Transaction.new_signed_with_payer([probe], payer, [wallet], blockhash)
            sent[signed.signatures[0]] = time.monotonic()
            tasks.create_task(rpc.send(signed))
            await asyncio.sleep(0.01)
        await rpc.reach(await rpc.slot() + 3)
        listener.cancel()

    statuses = await rpc.statuses(list(sent)[:250]) + await rpc.statuses(list(sent)[250:])
    landed = zip(statuses, sent.values(), strict=True)
    last_sent = {status["slot"]: sent_at for status, sent_at in landed if status}
    slots = [slot for slot in sorted(last_sent)[:-1] if {slot, slot + 1} <= announced.keys()]
    slot_s = statistics.median(announced[slot + 1] - announced[slot] for slot in slots)
    cutoff_s = statistics.median(announced[slot + 1] - last_sent[slot] for slot in slots)
    return (
        f"slots of {slot_s * 1_000:.0f} ms; the last send that a slot takes leaves "
        f"{cutoff_s * 1_000:.0f} ms before the next slot is announced"
    )


def open_cluster(target: str):
    if target == "validator":
        return Validator([FULL, MIXED])
    if target == "twin":  # The validator's limits, and its lack of a network.
        limits = {"account_limit": 40_000_000, "block_limit": 100_000_000}
        return Localnet("classic", leader_delay_s=0, jitter_s=0, client_delay_s=0, **limits)
    return Localnet(target)


async def main(target: str, trials: int, only: str | None) -> None:
    async with open_cluster(target) as net, PlainRpc(net.rpc_url) as rpc:
        wallet = await net.new_wallet(10**10)
        print(f"{target}: {await measure_timing(net, rpc, wallet)}\n")
        print("| Case | Turns | Gap | Price step | In order | Median won | Most in a slot | Lost |")
        print("|---|---|---|---|---|---|---|---|")
        for case in (case for case in CASES if only in (None, case.name)):
            results = [await run_trial(net, rpc, wallet, case) for _ in range(trials)]
            cells = (
                case.name,
                f"{case.turns} {'full' if case.model == FULL else 'mixed'}",
                f"{case.gap_ms} ms",
                case.price_step,
                f"{sum(trial.won == case.turns for trial in results)} of {trials}",
                statistics.median_low(trial.won for trial in results),
                max(max(trial.won_by_slot.values(), default=0) for trial in results),
                sum(trial.lost for trial in results),
            )
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "target", help="validator, twin (the localnet set up like it), or a profile"
    )
    parser.add_argument("--trials", type=int, default=6)
    parser.add_argument("--only", choices=sorted({case.name for case in CASES}))
    arguments = parser.parse_args()
    asyncio.run(main(arguments.target, arguments.trials, arguments.only))
