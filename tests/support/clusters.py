"""A cluster, and a daemon for it, on whichever clock the test runs."""

import asyncio
from collections import ChainMap

from tests.simulation.daemon import SimulatedDaemon
from tests.simulation.wires import WiredLoop
from tests.simulation.world import World
from tests.support.daemon import Daemon
from tests.support.forks import ForkedLocalnet


def cluster_for(request, **defaults):
    """A test's `localnet` markers add up, and the nearest wins."""
    marked = [marker.kwargs for marker in request.node.iter_markers("localnet")]
    kind = World if isinstance(asyncio.get_running_loop(), WiredLoop) else ForkedLocalnet
    return kind(**ChainMap(*marked, defaults, {"profile": "fast"}))


def daemon_for(net, wallets, folder, **variables):
    kind = SimulatedDaemon if isinstance(net, World) else Daemon
    return kind(net, wallets, folder, **variables)
