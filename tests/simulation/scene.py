"""The daemon tests' `Scene`, in a simulated world."""

from tests.daemon.scene import Scene
from tests.simulation.daemon import SimulatedDaemon


class SimulatedScene(Scene):
    def prepare(self, wallets=None, **variables):
        folder = self.folder / str(len(self.daemons))
        self.daemons.append(SimulatedDaemon(self.net, wallets or self.wallet, folder, **variables))
        return self.daemons[-1]

    async def end(self):
        for daemon in self.daemons:
            if daemon.process:
                await daemon.kill()
