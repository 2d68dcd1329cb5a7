"""A cluster, a wallet and the daemon, with the waits and checks that their tests share."""

from dataclasses import replace

import pytest

from cranker.chain.keys.fuses import fuse_keys
from cranker.curta import RunState
from cranker.ledger.reports.report import read_report
from cranker.localnet.handle import SOL
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import PROMPT, turns_for
from tests.support.daemon import TOTALS, Daemon

QUICK = standin_model("quick")
# Two of its turns never fit one transaction, so they are pipelined and not packed.
SINGLE = replace(QUICK, name="single", turn_units=720_000, light=True)
# Its longest run outlasts any wait.
ENDLESS = replace(SINGLE, name="endless", turns_per_token=40)
ENDLESS_TOKENS = 500
BASE_FEE = 5_000
# Few turns a slot keep the tests cheap, and a short blockhash life lets them see expiry.
PROFILE = {"account_limit": 3_200_000, "blockhash_life_blocks": 60}
# For a test that waits on the daemon's timers, and only needs turns to go on meanwhile.
two_turns_a_slot = pytest.mark.localnet(account_limit=1_700_000)
# A run in any other state is sent nothing until its head has been read anew, or a limit lets go.
_BUSY = ("turning", "planning", "queued")


def turns_in(model, max_tokens):
    return turns_for(model, PROMPT, max_tokens)


def worst_fall(entries):
    """The most that the true books ever stood below their peak, at the end of any slot."""
    net = peak = fall = 0
    for entry in sorted(entries, key=lambda each: (each.slot, -each.net_lamports)):
        net += entry.net_lamports
        peak = max(peak, net)
        fall = max(fall, peak - net)
    return fall


class Scene:
    def __init__(self, net, wallet, folder):
        self.net, self.wallet, self.folder = net, wallet, folder
        self.daemons = []

    @property
    def daemon(self):
        return self.daemons[0]

    def prepare(self, wallets=None, **variables):
        folder = self.folder / str(len(self.daemons))
        self.daemons.append(Daemon(self.net, wallets or self.wallet, folder, **variables))
        return self.daemons[-1]

    async def start(self, wallets=None, **variables):
        daemon = self.prepare(wallets, **variables)
        await daemon.start()
        return daemon

    async def restart(self, **variables):
        await self.daemon.kill()
        self.daemon.variables |= variables
        await self.daemon.start()

    async def open_endless(self, model=ENDLESS, **order):
        return await self.net.open_run(model, max_tokens=ENDLESS_TOKENS, **order)

    async def open_endless_for(self, opener_count):
        """A run each."""
        return [
            await self.open_endless(opener=await self.net.new_wallet()) for _ in range(opener_count)
        ]

    async def books(self, daemon=None):
        return await self.net.books((daemon or self.daemon).wallets)

    def ledger(self, daemon=None):
        return read_report((daemon or self.daemon).variables["state_dir"])

    async def held(self, wallets=None):
        """By the wallets and their fuses."""
        keys = [key for wallet in wallets or [self.wallet] for key in (wallet, *fuse_keys(wallet))]
        return sum([await self.net.balance(key) for key in keys])

    async def accounts_for_every_lamport(self, start=10 * SOL):
        total = self.ledger().total
        transferred = total.deposits_lamports - total.withdrawals_lamports
        found = total.profit_lamports + transferred + total.unexplained_lamports
        gained = await self.held(self.daemon.wallets) - start
        assert found == gained, f"the books account for {found:,} of {gained:,} lamports"

    async def calls(self, method=None, endpoint=None):
        stats = await self.net.stats(since_slot=2**62)
        calls = stats.calls if endpoint is None else stats.endpoint_calls[endpoint]
        return calls[method] if method else calls.total()

    async def count(self, name):
        return (await self.net.stats(since_slot=2**62)).counts[name]

    async def at_least(self, least, measure):
        async def reached():
            return await measure() >= least

        await self.daemon.until(reached)

    async def more(self, count, measure):
        await self.at_least(await measure() + count, measure)

    async def blocks(self, count):
        """Lag and expiry go by blocks, and a starved cluster skips slots."""

        async def height():
            return (await self.net.stats(since_slot=2**62)).block_height

        goal = await height() + count
        while (left := goal - await height()) > 0:
            await self.net.wait_slots(left)

    async def won(self):
        return (await self.net.books(self.daemon.wallets, entries=False)).turns_won

    async def wins(self, count):
        """Wait until the chain has paid us for this many more turns. It takes an endless run."""
        await self.more(count, self.won)

    async def completes(self, *runs):
        async def complete():
            return sum([(await self.net.run_head(run)).state is RunState.COMPLETE for run in runs])

        await self.at_least(len(runs), complete)

    async def shows(self, name, value, daemon=None, **labels):
        daemon = daemon or self.daemon

        async def shown():
            return await daemon.metric(name, **labels) == value

        await daemon.until(shown)

    async def skips(self, **counts):
        for reason, count in counts.items():
            await self.shows("cranker_runs", count, status=reason)

    async def halts(self, reason):
        await self.shows("cranker_halted", 1, reason=reason)

    async def subscribed(self):
        """Wait for the scan that follows the first connection, after which none is due."""
        await self.daemon.ready()
        await self.daemon.until(lambda: self.daemon.events("websocket_connected"))
        await self.at_least(2, lambda: self.calls("getProgramAccounts"))

    async def quiet(self, daemon=None):
        """Wait until nothing is in flight, and the daemon knows of no run that is due a turn."""
        daemon = daemon or self.daemon

        async def idle():
            samples = await daemon.samples("cranker_transactions_in_flight", "cranker_runs")
            [in_flight] = [s.value for s in samples if s.name == "cranker_transactions_in_flight"]
            runs = {s.labels["status"]: s.value for s in samples if s.name == "cranker_runs"}
            return not in_flight and not any(runs[status] for status in _BUSY)

        await daemon.until(idle)

    async def close_books(self, daemon=None, *, corrected=False, unexplained=False):
        """Stop once nothing is in flight, and hold the report to the chain's books.

        Unless `corrected`, the bookings must have been right without the audit's help.
        """
        daemon = daemon or self.daemon
        await self.quiet(daemon)
        assert await daemon.stop() == 0
        report, books = await daemon.report(), await self.books(daemon)
        assert {key: report[key] for key in TOTALS} == books.totals()
        assert report["unsettled_transactions"] == 0
        assert unexplained or report["unexplained_lamports"] == 0
        assert corrected or "books_corrected" not in daemon.output
        assert "Traceback" not in daemon.output
        return report, books
