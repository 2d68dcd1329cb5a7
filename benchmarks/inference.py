"""Does the daemon keep its speed, and rehearsal its lead, when turns do real inference?"""

import asyncio
import math
from contextlib import AsyncExitStack

from solana.rpc.async_api import AsyncClient
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from benchmarks import measures
from benchmarks.baseline import PlainCranker
from benchmarks.clusters import Scene, StandIn
from benchmarks.results import Figure, Target
from benchmarks.speed import GAIN, RATE, WASTE
from benchmarks.subject import Subject
from benchmarks.trial import Case, Trial, first_landing, reach, watch
from cranker.curta import ProgramError, RunState
from cranker.curta.client import Client
from cranker.localnet.handle import SOL
from cranker.localnet.standin.llama.checkpoint import read_checkpoint
from cranker.localnet.standin.llama.packing import pack
from cranker.localnet.standin.llama.seeded import STORIES_260K_SHAPE, random_checkpoint
from cranker.localnet.standin.runs import PROMPT
from cranker.localnet.standin.weights import ModelWeights
from tests.support.validator_rpc import PlainRpc

_SCENE = Scene("public", slots=50, warm_up_slots=10)
_SLOTS_BETWEEN_SAMPLES = 2


async def _measure(trial: Trial) -> None:
    """One cluster: the daemon turns one run, and then the baseline turns its twin."""
    options, result = trial.options, trial.result
    checkpoint = (
        read_checkpoint(options.checkpoint)
        if options.checkpoint
        else random_checkpoint(STORIES_260K_SHAPE, options.seed)
    )
    weights, scene = pack(checkpoint), options.fit(_SCENE)
    result.details["model"] = options.checkpoint.name if options.checkpoint else "seeded"
    async with AsyncExitStack() as stack:
        net = await stack.enter_async_context(trial.cluster(scene))
        client = Client(await stack.enter_async_context(AsyncClient(net.rpc_url)), net.program_id)
        author, wallet, plain_wallet = await asyncio.gather(
            net.new_wallet(1_000 * SOL), net.new_wallet(), net.new_wallet()
        )
        model = await _publish(client, author, weights)

        async def open_run() -> Pubkey:
            tokens = weights.config.context_length
            return await client.open_run(author, model, PROMPT, max_tokens=tokens, budget=SOL)

        async with trial.daemon(net, [wallet]) as daemon:
            await daemon.ready()
            run = await open_run()
            window, leads = await _follow(net, daemon, run, scene)
            probed = await daemon.metric("cranker_planned_turns_total", planner="probing")
            books = await trial.finish(daemon)
        result.series["ours"] = measures.turns_by_slot(books.entries, window)
        if options.baseline:
            result.series["baseline"] = await _plainly(net, plain_wallet, await open_run(), scene)

    rates = {who: sum(series) / len(series) for who, series in result.series.items()}
    rate, plain_rate = rates["ours"], rates.get("baseline")
    result.details["leads"] = leads
    gain = Target("≥", 20 if options.baseline else None)
    wrong_sections = books.failures[ProgramError.INVALID_WEIGHTS]
    ahead = Target("≥", scene.limit_turns, "a slot's full turns")
    trial.add(
        Figure(RATE, rate, baseline=plain_rate),
        Figure(GAIN, measures.ratio(rate, plain_rate), gain, style=".1f"),
        Figure(WASTE, measures.waste(books.entries), style=".1%"),
        Figure("paid InvalidWeights", wrong_sections, Target("=", 0), style="g"),
        Figure("least lead of rehearsal, turns", min(leads, default=None), ahead, style="g"),
        Figure("turns that were probed", probed, Target("=", 0), style="g"),
    )


async def _publish(client: Client, publisher: Keypair, weights: ModelWeights) -> Pubkey:
    return await client.publish_model(
        publisher,
        name="benchmark",
        config=weights.config,
        sections=weights.sections,
        weights_hash=weights.weights_hash,
    )


async def _follow(
    net: StandIn, daemon: Subject, run: Pubkey, scene: Scene
) -> tuple[range, list[float]]:
    """The window, which a story that ends cuts short, and the plan's lead through it."""
    if (landing := await first_landing(net, daemon.wallets)) is None:
        raise RuntimeError("no turn landed")
    first, slots, leads = landing + scene.warm_up_slots, scene.slots, []
    await reach(net, first)
    while await net.wait_slots(_SLOTS_BETWEEN_SAMPLES) < first + slots:
        head = await net.run_head(run)
        if head.state is not RunState.RUNNING:
            return range(first, head.last_slot + 1), leads
        # It is NaN once the plan reaches the run's end.
        if not math.isnan(lead := await daemon.metric("cranker_plan_lead_turns")):
            leads.append(lead)
    return range(first, first + slots), leads


async def _plainly(net: StandIn, wallet: Keypair, run: Pubkey, scene: Scene) -> list[int]:
    async with PlainRpc(net.rpc_url) as rpc, asyncio.TaskGroup() as group:
        cranker = group.create_task(PlainCranker(rpc, net.program_id, wallet, run).run())
        window = await watch(net, [wallet], scene.slots, scene.warm_up_slots)
        cranker.cancel()
    return measures.turns_by_slot((await net.books(wallet)).entries, window.slots)


CASE = Case("inference", "public, one run of real inference on stories260K's shape", _measure)
