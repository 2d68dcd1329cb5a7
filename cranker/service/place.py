"""Chooses the daemon's folder and metrics port. A dry run beside a daemon gets its own."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import structlog

from cranker.ledger import database
from cranker.ledger.errors import LedgerError
from cranker.settings import Settings

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Place:
    folder: Path
    metrics_port: int
    beside: bool = False  # another daemon has the state folder


@contextmanager
def place_for(settings: Settings) -> Iterator[Place]:
    if not (settings.dry_run and _in_use(settings.state_dir)):
        yield Place(settings.state_dir, settings.metrics_port)
        return
    with TemporaryDirectory(prefix="dry-run-", dir=settings.state_dir) as folder:
        meaning = "the daemon's books are left alone, and its turns count as another's"
        log.info("beside_a_daemon", folder=folder, meaning=meaning)
        yield Place(Path(folder), _port_if_free(*settings.metrics_addr), beside=True)


def _in_use(state_dir: Path) -> bool:
    try:
        database.refuse_if_in_use(state_dir)
    except LedgerError:
        return True
    return False


def _port_if_free(host: str, port: int) -> int:
    """Else zero, which takes any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.create_server((host, port), family=family):
        return port
    return 0
