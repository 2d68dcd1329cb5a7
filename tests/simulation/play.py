"""One seed's simulation: a world is drawn, faults rage, they stop, and the daemon must recover."""

import asyncio
import gc
import signal
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from solders.account import Account
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.clock import monotonic
from cranker.control.protocol import Refused
from cranker.curta import RunState
from cranker.ledger.errors import LedgerError
from cranker.localnet.accounts import Stored
from cranker.localnet.handle import SOL
from cranker.localnet.profiles import PROFILES
from cranker.localnet.stage import LocalnetError, run_head
from cranker.localnet.standin.models import standin_model
from cranker.settings.fresh import Fresh
from cranker.settings.model import ALL_VARIABLES
from tests.daemon.scene import QUICK, SINGLE
from tests.simulation import branches, strangers
from tests.simulation.hazards import HAZARDS
from tests.simulation.scene import SimulatedScene
from tests.simulation.wires import WiredLoop
from tests.simulation.world import World
from tests.support.daemon import TOTALS
from tests.support.waiting import until

_RECOVERY_S = 900
_AUDITS_S = 150
_RENT_LAMPORTS = 890_880
_MOST_CPU_S = 180
_LEAST_ROOM_LAMPORTS = 60_000  # of a limit that is not truly reached: it funds a fuse, and more
_MODELS = (
    SINGLE,
    SINGLE,
    replace(SINGLE, name="long", turns_per_token=40, rule=1, small_one_in=12),
    QUICK,
    replace(standin_model("fails-at-6"), light=True),
    replace(standin_model("never-pays"), light=True),
)


@dataclass
class Result:
    seed: int
    world: dict = field(default_factory=dict)
    seconds: float = 0.0  # simulated
    turns_won: int = 0
    trace: str = ""
    reached: set = field(default_factory=set)
    log: str = ""
    failure: BaseException | None = None


def play_seed(seed, without=(), added=()):
    """`without` and `added` name hazards to leave out and to put in, whatever the seed draws."""
    result = Result(seed)
    gc.collect()  # or what the last world left could be finalised within this one
    with TemporaryDirectory() as folder, asyncio.Runner(loop_factory=WiredLoop) as runner:
        play = Play(result, Path(folder), without, added)
        try:
            with _cpu_limit():
                runner.run(play.run())
        except (Exception, Stuck) as error:
            result.failure = error
        play.note_result(runner.get_loop().time())
    return result


class Stuck(SystemExit):
    """An exit, so that neither the daemon nor the loop catches it."""


@contextmanager
def _cpu_limit():
    """A daemon that spins never lets virtual time pass, so no timeout would end it."""

    def stuck(*_):
        raise Stuck(f"it has taken {_MOST_CPU_S} s of CPU")

    before = signal.signal(signal.SIGVTALRM, stuck)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


class Play:
    def __init__(self, result, folder, without, added):
        self._result, self._folder = result, folder
        self._dice = dice = Random(result.seed)
        profile = dice.choice([name for name in PROFILES if name != "fast"])
        self._overrides = {
            "account_limit": dice.choice((1_700_000, 1_700_000, 3_200_000, 8_000_000)),
            "blockhash_life_blocks": dice.choice((60, 150)),
            "epoch_slots": dice.choice((128, 512)),
            "skipped_share": dice.choice((0.0, 0.0, 0.05)),
        }
        hourly = dice.choice((100_000, 500_000, 10_000_000))
        self.variables = {
            "max_loss_per_hour": hourly,
            "max_loss": hourly * dice.choice((1, 5)),
            "fuses": dice.choice(("on", "on", "on", "off")),
            "direct": dice.choice(("on", "on", "off")),
            "rehearsal": dice.choice(("on",) * 7 + ("off",)),
        }
        self.endpoints = dice.choice((1, 1, 2))
        self._pays_out, self._bundles = dice.random() < 0.3, dice.random() < 0.15
        self._storm_s = dice.choice((20, 45, 90))
        share = dice.choice((0.1, 0.2, 0.4))
        self._wallet_count = dice.choice((1, 1, 1, 2))
        self.variables["call_budget_per_hour"] = dice.choice((1_000, 10_000, 10_000))
        self._sponsor_budget = dice.choice((0, 0, 0, 30_000, 300_000))
        self._settles = dice.random() < 0.25
        self._overrides["slices_notifications"] = dice.random() < 0.6
        self.has_history = dice.random() < 0.85
        self.books_may_be_blind = not self.has_history
        self._hazards = [
            name
            for name in HAZARDS
            if name in added
            or (Random(f"{result.seed} draws {name}").random() < share and name not in without)
        ]
        self.net = World(profile, seed=result.seed, **self._overrides)
        result.world = {"profile": profile, "hazards": self._hazards, "storm_s": self._storm_s}
        result.world |= self._overrides | self.variables | {"endpoints": self.endpoints}
        result.world |= {"wallets": self._wallet_count, "sponsor_budget": self._sponsor_budget}
        result.world |= {"settles": self._settles, "pays_out": self._pays_out}
        result.world |= {"has_history": self.has_history}

    async def run(self):
        self._began_s = asyncio.get_running_loop().time()
        async with self.net:
            await self._set_the_scene()
            try:
                supervisor = self.net.spawn(self._restart_when_it_ends())
                await self._storm()
                await self._earns_again()
                await self._come_to_rest()
                supervisor.cancel()
                await self._check_books()
            finally:
                await self.scene.end()

    def note_result(self, ended_s):
        result, daemon = self._result, self.daemon
        result.seconds, result.trace = ended_s - self._began_s, self.net.referee.trace
        wallets = [key.pubkey() for key in daemon.wallets]
        result.turns_won = self.net.cluster.bookkeeper.books(wallets, False).turns_won
        result.log = daemon.output
        result.reached |= branches.logged("".join(each.output for each in self.scene.daemons))

    async def _set_the_scene(self):
        net, variables = self.net, self.variables
        wallets = [await net.new_wallet() for _ in range(self._wallet_count)]
        self.wallet, self.cold_wallet = wallets[0], net.stage.new_key().pubkey()
        self._friend = await net.new_wallet()
        urls = [net.rpc_url] + [(await net.add_endpoint())[0] for _ in range(self.endpoints - 1)]
        for endpoint in range(self.endpoints):
            await net.set_faults(endpoint, no_history=not self.has_history)
        variables["rpc_url"] = ",".join(urls)
        if self._pays_out:
            variables |= {"payout": self.cold_wallet, "working_balance": "9.989 SOL"}
        if self._bundles:
            variables["bundle_url"] = net.bundle_url
        if self._sponsor_budget:
            variables["sponsor_openers"] = self._friend.pubkey()
            variables["sponsor_budget_per_hour"] = self._sponsor_budget
        if self._settles:
            variables |= {"settle_models": SINGLE.address, "settle_grace": 2}
        self.scene = SimulatedScene(net, wallets, self._folder)
        self.daemon = self.scene.prepare(**variables)
        self.daemon.observers.append(lambda fact: self._result.reached.update(branches.of(fact)))
        await self.daemon.start()
        # The books begin with the first audit, and so must the faults that move money.
        await self.daemon.ready()
        self.backup = self._folder / "backup"
        if "restore" in self._hazards:
            await self.daemon.command("backup", self.backup)

    async def reload(self, **changes):
        """Until the next reload or start. Returns whether the daemon took it."""
        changed = {f"CRANKER_{name.upper()}": str(value) for name, value in changes.items()}
        fresh = Fresh(self.daemon.environment() | changed, [], frozenset(ALL_VARIABLES))
        with suppress(OSError, Refused):
            return await self.daemon.ask("reload_settings", arguments=fresh)

    def assign_fuses(self, owner):
        block = self.net.cluster.bank.block
        for fuse in fuse_keys(self.wallet):
            if not block.balance(address := fuse.pubkey()):
                self.net.stage.pay(self.net.stage.faucet, address, _RENT_LAMPORTS)
            block.writes[address] = Stored.of(Account(block.balance(address), b"", owner))

    async def _restart_when_it_ends(self):
        """As systemd would."""
        dice = Random(f"{self._result.seed} restarts")
        while True:
            await self.daemon.process.wait()
            error = self.daemon.error
            if error and not isinstance(error, LedgerError):
                raise error
            await asyncio.sleep(dice.choice((0.1, 1, 5, 70, 200)))
            await self.daemon.start()

    async def _storm(self):
        def dice(name):
            return Random(f"{self._result.seed} {name}")

        tasks = [self.net.spawn(HAZARDS[name](self, dice(name))) for name in self._hazards]
        tasks.append(self.net.spawn(self._open_runs(dice("openers"))))
        if self._sponsor_budget:
            tasks.append(self.net.spawn(self._open_sponsored_runs(dice("friend"))))
        await asyncio.sleep(self._storm_s)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self.daemon.disk.kill_at_journal_write(0, None)
        await self.net.wait_slots(2)
        # A dead fork may have undone these hazards' own cleaning up.
        if "emptied_wallet" in self._hazards:
            await self.net.fund(self.wallet, SOL)
        if "spoilt_fuses" in self._hazards:
            self.assign_fuses(Pubkey.default())
        await until(self.reload if "reload" in self._hazards else self._is_up, _RECOVERY_S)

    def _is_up(self):
        return self.daemon.process.alive

    async def _open_runs(self, dice):
        openers = [await self.net.new_wallet() for _ in range(dice.choice((1, 3)))]
        while True:
            with suppress(LocalnetError):  # in the slot of an upgrade
                await self.net.open_run(
                    dice.choice(_MODELS),
                    max_tokens=dice.choice((1, 3, 8)),
                    reward=dice.choice((4_000, 9_000, 20_000, 20_000, 100_000)),
                    budget=dice.choice((None, None, None, 300_000)),
                    opener=dice.choice(openers),
                    seed=dice.getrandbits(32),
                )
            await asyncio.sleep(dice.expovariate(1 / 6))

    async def _open_sponsored_runs(self, dice):
        """They never pay their fee, so no gain of theirs hides another run's loss."""
        while True:
            with suppress(LocalnetError):
                await self.net.open_run(SINGLE, max_tokens=1, reward=100, opener=self._friend)
            await asyncio.sleep(dice.expovariate(1 / 15))

    async def _earns_again(self):
        await self._cancel_all_runs()
        opener = await self.net.new_wallet()
        run = await self.net.open_run(SINGLE, max_tokens=3, reward=50_000, opener=opener)
        give_up_s = monotonic() + _RECOVERY_S
        while strangers.is_running(self.net, run) and not self._limit_is_reached():
            assert monotonic() < give_up_s, f"it does not earn again: {await self._verdict()}"
            await asyncio.sleep(1)

    def _limit_is_reached(self):
        limits = self.daemon.limits
        return (
            min(
                limits.hourly_lamports - limits.hourly_fall_lamports(monotonic()),
                limits.total_lamports - limits.total_fall_lamports,
            )
            < _LEAST_ROOM_LAMPORTS + self._sponsor_budget
        )

    async def _verdict(self):
        status = await self.daemon.ask("status", arguments={})
        return status["summary"], status["run_counts"]

    async def _cancel_all_runs(self):
        block = self.net.cluster.bank.block
        for address in block.accounts():
            if (head := run_head(block, address)) and head.state is RunState.RUNNING:
                self.net.stage.cancel_run(address)

    async def _come_to_rest(self):
        await self._cancel_all_runs()
        await asyncio.sleep(_AUDITS_S)

    async def _check_books(self):
        assert await self.daemon.stop() == 0, "it does not stop cleanly"
        assert '"exception"' not in self.daemon.output, "it logged a traceback"
        payments = self.net.referee.payments
        assert max(payments.values(), default=0) <= 1, f"a payment landed twice: {payments}"
        report, books = await self.daemon.report(), (await self.scene.books()).totals()
        assert report["unsettled_transactions"] == 0, "transactions are left in the journal"
        await self.scene.accounts_for_every_lamport(10 * SOL * self._wallet_count)
        if not self.books_may_be_blind:
            if "rewards_withheld" in self._hazards:  # the books do not call an unpaid turn won
                books["turns_won"] = report["turns_won"]
            booked = {key: report[key] for key in TOTALS}
            assert booked == books, f"the books say {booked}, and the chain {books}"
            unexplained = report["unexplained_lamports"]
            assert not unexplained, f"{unexplained:,} lamports are unexplained"
