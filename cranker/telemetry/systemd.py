"""The service's side of systemd's notification protocol, sd_notify(3)."""

import os
import socket
from collections.abc import Mapping

import structlog

log = structlog.get_logger()


class Notifier:
    """Tells systemd how the service stands. Outside a Type=notify unit it does nothing."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        address = environ.get("NOTIFY_SOCKET", "")
        # A leading @ stands for the zero byte that marks an abstract socket.
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._complained = False
        self.watchdog_s = _watchdog_s(environ)

    def send(self, assignment: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.setblocking(False)
                channel.sendto(assignment.encode(errors="replace"), self._address)
        except OSError as error:
            if not self._complained:
                self._complained = True
                log.warning("systemd_unreachable", reason=str(error))


def _watchdog_s(environ: Mapping[str, str]) -> float | None:
    """How long systemd waits for a sign of life from this process, if it does."""
    pid = str(os.getpid())
    microseconds = environ.get("WATCHDOG_USEC", "")
    if not microseconds.isdecimal() or environ.get("WATCHDOG_PID", pid) != pid:
        return None
    return int(microseconds) / 1e6 or None
