"""Chooses the daemon's folder and metrics port. A dry run is kept out of a real one's way."""

import asyncio
import shutil
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import NoneType

from cranker.control.client import ask
from cranker.control.folder import DRY_RUN_PREFIX, dry_runs, holder
from cranker.control.protocol import ControlError
from cranker.ledger.errors import explain
from cranker.ledger.storage.database import ledger_path
from cranker.settings import Settings


@dataclass(frozen=True, slots=True)
class Place:
    folder: Path
    metrics_port: int


@asynccontextmanager
async def place_for(settings: Settings) -> AsyncIterator[Place]:
    state_dir, port = settings.state_dir, settings.metrics_port
    _clear_killed_dry_runs(state_dir)
    if not settings.dry_run:
        for folder in dry_runs(state_dir):
            with suppress(ControlError):  # binding the port will say what is wrong
                await asyncio.to_thread(ask, folder, "leave_port", NoneType, port)
        yield Place(state_dir, port)
        return
    with ExitStack() as stack:
        try:
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            own = stack.enter_context(TemporaryDirectory(prefix=DRY_RUN_PREFIX, dir=state_dir))
        except OSError as error:
            raise explain(error, ledger_path(state_dir)) from None
        yield Place(Path(own), _port_if_free(*settings.metrics_addr))


def _clear_killed_dry_runs(state_dir: Path) -> None:
    # A folder gets its ledger only once it is locked.
    for folder in state_dir.glob(f"{DRY_RUN_PREFIX}*"):
        with suppress(OSError):
            if ledger_path(folder).exists() and not holder(folder):
                shutil.rmtree(folder)


def _port_if_free(host: str, port: int) -> int:
    """Else zero, which takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.create_server((host, port), family=family):
        return port
    return 0
