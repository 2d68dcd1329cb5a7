"""One seed's simulation: faults rage in its world, they stop, and the daemon must recover."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from solders.account import Account
from solders.pubkey import Pubkey

from cranker.chain.keys.fuses import fuse_keys
from cranker.control.protocol import Refused
from cranker.ledger.errors import LedgerError
from cranker.localnet.accounts import Stored
from cranker.localnet.handle import SOL
from cranker.localnet.stage import LocalnetError
from cranker.localnet.standin.models import standin_model
from cranker.settings.fresh import Fresh
from cranker.settings.model import ALL_VARIABLES
from tests.daemon.scene import QUICK, SINGLE
from tests.simulation import branches, recovery
from tests.simulation.hazards import HAZARDS
from tests.simulation.hazards.spells import spells
from tests.simulation.scene import SimulatedScene
from tests.simulation.world import World
from tests.support.waiting import until

_RENT_LAMPORTS = 890_880
_MODELS = (
    SINGLE,
    SINGLE,
    replace(SINGLE, name="long", turns_per_token=40, rule=1, small_one_in=12),
    QUICK,
    replace(standin_model("fails-at-6"), light=True),
    replace(standin_model("never-pays"), light=True),
)


class Play:
    def __init__(self, draw, result, folder):
        self.draw, self._result, self._folder = draw, result, folder
        self.variables = dict(draw.variables)
        self.books_may_be_blind = not draw.has_history
        self.net = World(draw.profile, seed=draw.seed, **draw.overrides)

    async def run(self):
        self._began_s = asyncio.get_running_loop().time()
        async with self.net:
            await self._set_the_scene()
            try:
                supervisor = self.net.spawn(self._restart_when_it_ends())
                await self._storm()
                await recovery.earns_again(self)
                await recovery.come_to_rest(self)
                supervisor.cancel()
                await recovery.check_books(self)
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
        wallets = [await net.new_wallet() for _ in range(self.draw.wallet_count)]
        self.wallet, self.cold_wallet = wallets[0], net.stage.new_key().pubkey()
        self._friend = await net.new_wallet()
        urls = [net.rpc_url] + [
            (await net.add_endpoint())[0] for _ in range(self.draw.endpoints - 1)
        ]
        for endpoint in range(self.draw.endpoints):
            await net.set_faults(endpoint, no_history=not self.draw.has_history)
        variables["rpc_url"] = ",".join(urls)
        if self.draw.pays_out:
            variables |= {"payout": self.cold_wallet, "working_balance": "9.989 SOL"}
        if self.draw.bundles:
            variables["bundle_url"] = net.bundle_url
        if self.draw.sponsor_budget:
            variables["sponsor_openers"] = self._friend.pubkey()
            variables["sponsor_budget_per_hour"] = self.draw.sponsor_budget
        if self.draw.settles:
            variables |= {"settle_models": SINGLE.address, "settle_grace": 2}
        self.scene = SimulatedScene(net, wallets, self._folder)
        self.daemon = self.scene.prepare(**variables)
        self.daemon.observers.append(lambda fact: self._result.reached.update(branches.of(fact)))
        await self.daemon.start()
        # The books begin with the first audit, and so must the faults that move money.
        await self.daemon.ready()
        self.backup = self._folder / "backup"
        if "restore" in self.draw.hazards:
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
        dice = self.draw.dice("restarts")
        while True:
            await self.daemon.process.wait()
            error = self.daemon.error
            if error and not isinstance(error, LedgerError):
                raise error
            await asyncio.sleep(dice.choice((0.1, 1, 5, 70, 200)))
            await self.daemon.start()

    async def _storm(self):
        dice, hazards = self.draw.dice, self.draw.hazards
        tasks = [self.net.spawn(spells(HAZARDS[name], self, dice(name))) for name in hazards]
        tasks.append(self.net.spawn(self._open_runs(dice("openers"))))
        if self.draw.sponsor_budget:
            tasks.append(self.net.spawn(self._open_sponsored_runs(dice("friend"))))
        await asyncio.sleep(self.draw.storm_s)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self.daemon.disk.kill_at_journal_write(0, None)
        await self.net.wait_slots(2)
        # A dead fork may have undone these hazards' own cleaning up.
        if "emptied_wallet" in hazards:
            await self.net.fund(self.wallet, SOL)
        if "spoilt_fuses" in hazards:
            self.assign_fuses(Pubkey.default())
        await until(self.reload if "reload" in hazards else self._is_up, recovery.RECOVERY_S)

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
