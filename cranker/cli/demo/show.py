"""Sets up the demo's cluster, runs the daemon on it, and compares the final books."""

import asyncio
import math
import signal
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from solana.rpc.async_api import AsyncClient
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.cli.demo.lanes import TOKENS, Lane, StoryLane, SyntheticLane
from cranker.cli.demo.score import FinalBooks, Score
from cranker.cli.demo.story import ROYALTY_LAMPORTS, Story
from cranker.cli.demo.view import View
from cranker.clock import monotonic
from cranker.curta.client import Client
from cranker.driver import Observer
from cranker.ledger.reports.report import read_report
from cranker.localnet.handle import SOL, Localnet
from cranker.service import serve
from cranker.settings import Settings, settings_from

_RIVAL_PRICE_MICROLAMPORTS = 2_000
_AUTHOR_LAMPORTS = 10**6 * SOL  # the rent of any model, and runs for weeks
_FRAME_S = 0.2
_LONGEST_RACE_S = 25.0  # a slow machine sees unfinished runs, not a longer demo
_SLOW_START_S = 20.0
_LONGEST_CATCH_UP_SLOTS = 200  # beyond the life of a blockhash
_CONFIRMATION_SLOTS = 2


async def perform(
    view: View, metrics_addr: str, story: Story | None, *, forever: bool
) -> FinalBooks | None:
    """None if it is stopped before there is a run to turn."""
    interrupted = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="cranker-demo-"))
        net = await stack.enter_async_context(Localnet("mainnet"))
        settings = _settings(net, folder, metrics_addr)
        if story:
            client = Client(
                await stack.enter_async_context(AsyncClient(net.rpc_url)), net.program_id
            )
            lane = await _unless(interrupted, _publish(net, client, story, view))
            if lane is None:
                return None
            # No rival: the localnet's know the sections of synthetic models only.
            race = _Race(net, [lane], None, math.inf, view)
        else:
            rival = await net.add_rival("eager", _RIVAL_PRICE_MICROLAMPORTS)
            lanes = [SyntheticLane(net, name) for name in TOKENS]
            race = _Race(net, lanes, rival, _LONGEST_RACE_S, view)
        wallets = [Keypair() for _ in race.lanes]
        await asyncio.gather(
            *(net.fund(wallet, SOL) for wallet in wallets),
            *(each.open_next() for each in race.lanes),
        )
        async with _daemon(settings, wallets, [race.score.saw]) as daemon:
            await race.follow(daemon, interrupted, forever=forever)
        await race.show()
        view.finish(race.score)
        return await _close_books(net, settings, wallets)


def _settings(net: Localnet, folder: str, metrics_addr: str) -> Settings:
    return settings_from(
        {
            "CRANKER_RPC_URL": net.rpc_url,
            "CRANKER_WS_URL": net.ws_url,
            "CRANKER_PROGRAM_ID": net.program_id,
            "CRANKER_KEYPAIR": folder,  # never read: the wallets stay in memory
            "CRANKER_STATE_DIR": folder,
            "CRANKER_METRICS_ADDR": metrics_addr,
        }
    )


async def _publish(net: Localnet, client: Client, story: Story, view: View) -> Lane:
    author = await net.new_wallet(_AUTHOR_LAMPORTS)
    model = await client.publish_model(
        author,
        name=story.model_name,
        config=story.weights.config,
        sections=story.weights.sections,
        weights_hash=story.weights.weights_hash,
        royalty=ROYALTY_LAMPORTS,
        progress=lambda progress: view.publishing(story.model_name, progress),
    )
    return StoryLane(net, client, author, model, story)


async def _unless(interrupted: asyncio.Event, work: Awaitable[Lane]) -> Lane | None:
    task, interruption = asyncio.ensure_future(work), asyncio.create_task(interrupted.wait())
    await asyncio.wait([task, interruption], return_when=asyncio.FIRST_COMPLETED)
    task.cancel()
    interruption.cancel()
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


class _Race:
    def __init__(
        self,
        net: Localnet,
        lanes: Sequence[Lane],
        rival: Pubkey | None,
        longest_s: float,
        view: View,
    ) -> None:
        self.score, self.lanes = Score(), lanes
        self._net, self._rival, self._longest_s, self._view = net, rival, longest_s, view
        self._started_s = monotonic()

    async def follow(
        self, daemon: asyncio.Task[None], interrupted: asyncio.Event, *, forever: bool
    ) -> None:
        while not (interrupted.is_set() or daemon.done()):
            await self.show()
            finished = [lane for lane in self.lanes if lane.finished]
            if forever:
                await asyncio.gather(*(lane.open_next() for lane in finished))
            elif len(finished) == len(self.lanes) or self._overdue:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_FRAME_S):
                    await interrupted.wait()

    @property
    def _overdue(self) -> bool:
        """On a machine so slow that nothing has been won yet, the race goes on a little longer."""
        grace_s = 0.0 if self.score.rewards_lamports else _SLOW_START_S
        return self.score.elapsed_s > self._longest_s + grace_s

    async def show(self) -> None:
        score = self.score
        score.runs = [await lane.read() for lane in self.lanes]
        score.runs_completed = sum(lane.completed for lane in self.lanes)
        if self._rival:
            score.rival_turns = (await self._net.books(self._rival, entries=False)).turns_won
        score.advance(monotonic() - self._started_s)
        self._view.show(score)


@asynccontextmanager
async def _daemon(
    settings: Settings, wallets: Sequence[Keypair], observers: Sequence[Observer] = ()
) -> AsyncIterator[asyncio.Task[None]]:
    stop = asyncio.Event()
    task = asyncio.create_task(serve(settings, wallets, stop, observers))
    try:
        yield task
    finally:
        stop.set()
        await task


async def _close_books(net: Localnet, settings: Settings, wallets: Sequence[Keypair]) -> FinalBooks:
    await net.wait_slots(_CONFIRMATION_SLOTS)
    books, unsettled = await _read_books(net, settings.state_dir, wallets)
    if books.agree or not unsettled:
        return books
    # What landed after the stop is still in the journal, for the next start to book.
    async with _daemon(settings.model_copy(update={"max_loss": 0}), wallets) as daemon:
        for _ in range(_LONGEST_CATCH_UP_SLOTS):
            await net.wait_slots(1)
            books, unsettled = await _read_books(net, settings.state_dir, wallets)
            if books.agree or not unsettled or daemon.done():
                break
    return books if books.agree else (await _read_books(net, settings.state_dir, wallets))[0]


async def _read_books(
    net: Localnet, state_dir: Path, wallets: Sequence[Keypair]
) -> tuple[FinalBooks, int]:
    report = await asyncio.to_thread(read_report, state_dir)
    chain = (await net.books(wallets, entries=False)).totals()
    ledger = {key: getattr(report.total, key) for key in chain}
    return FinalBooks(ledger, chain), report.unsettled_transactions
