"""The daemon tests' `Scene`, in a simulated world."""

from cranker.chain.keys.fuses import fuse_keys
from tests.daemon.scene import Scene
from tests.simulation.daemon import SimulatedDaemon


class SimulatedScene(Scene):
    def prepare(self, wallets=None, **variables):
        folder = self.folder / str(len(self.daemons))
        self.daemons.append(SimulatedDaemon(self.net, wallets or self.wallet, folder, **variables))
        return self.daemons[-1]

    async def books(self, daemon=None):
        """The chain cannot tell whose a fuse is if only strangers have funded it."""
        wallets = (daemon or self.daemon).wallets
        return await self.net.books([key for each in wallets for key in (each, *fuse_keys(each))])

    async def end(self):
        for daemon in self.daemons:
            if daemon.process:
                await daemon.kill()
