"""Logging set-up. All output has secrets redacted and control characters escaped; none blocks."""

import atexit
import logging
import os
import queue
import select
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from enum import Enum
from types import TracebackType
from typing import TextIO

import structlog
from solders.keypair import Keypair
from structlog.typing import EventDict, Processor

from cranker.chain.keys.secrets import HIDDEN, scrub
from cranker.telemetry.text import inert

MAX_QUEUED_LINES = 2_000
MAX_VALUE_CHARS = 2_000

_MAX_DEPTH = 4
_MAX_TRACEBACK_LINES = 200
_FLUSH_S = 1.0


class _Pipe:
    """Writes from a thread, and drops lines rather than wait for a reader that has stopped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: queue.Queue[str] = queue.Queue(MAX_QUEUED_LINES)
        self._dropped = 0
        threading.Thread(target=self._drain, name="logs", daemon=True).start()

    def write(self, line: str) -> None:
        try:
            self._lines.put_nowait(line)
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        give_up_at = time.monotonic() + _FLUSH_S
        while self._lines.unfinished_tasks and time.monotonic() < give_up_at:
            time.sleep(0.005)

    def _drain(self) -> None:
        while True:
            self._put(self._lines.get().encode(errors="backslashreplace"))
            if self._dropped and self._lines.empty():
                dropped, self._dropped = self._dropped, 0
                structlog.get_logger().error("log_lines_dropped", lines=dropped)
            self._lines.task_done()

    def _put(self, data: bytes) -> None:
        # Not through the stream, whose lock a blocked thread would still hold at exit.
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return


_pipes: dict[int, _Pipe] = {}


@atexit.register
def flush_logs() -> None:
    """Give queued lines a moment to get out."""
    for pipe in _pipes.values():
        pipe.flush()


def _writer(stream: TextIO) -> Callable[[str], None]:
    try:
        descriptor = stream.fileno()
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            if descriptor not in _pipes:
                _pipes[descriptor] = _Pipe(descriptor)
            return _pipes[descriptor].write
    except (OSError, ValueError):
        pass  # a stream in memory

    def write(line: str) -> None:
        try:
            stream.write(line)
            stream.flush()
        except (OSError, ValueError):
            pass  # a full disk must not stop what was being logged

    return write


class _Logger:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    def msg(self, line: str) -> None:
        self._write(line + "\n")

    debug = info = warning = error = critical = exception = msg


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = str(record.msg)
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        structlog.get_logger().log(
            level, "library_log", logger=record.name, message=message, exc_info=record.exc_info
        )


def _safe(text: str) -> str:
    text = inert(scrub(text))
    return text if len(text) <= MAX_VALUE_CHARS else text[:MAX_VALUE_CHARS] + "..."


def _plain(value: object, depth: int = 0) -> object:
    match value:
        case Enum():
            return value.value if isinstance(value.value, str) else value.name.lower()
        case None | bool() | int():
            return value
        case float() if abs(value) < float("inf"):
            return value
        case Keypair():
            return HIDDEN
        case bytes() | bytearray() | memoryview():
            return f"[{len(value)} bytes]"
        case Mapping() if depth < _MAX_DEPTH:
            return {str(_plain(k)): _plain(v, depth + 1) for k, v in value.items()}
        case list() | tuple() if len(value) == 64 and all(type(each) is int for each in value):
            return HIDDEN
        case list() | tuple() | set() | frozenset() if depth < _MAX_DEPTH:
            return [_plain(each, depth + 1) for each in value]
    return _safe(str(value))


def _sanitise(_logger: object, _method: str, event: EventDict) -> EventDict:
    # Values are scrubbed before they are rendered, since escaping would disguise a secret.
    trace = event.pop("exception", None)
    clean = {key: _plain(value) for key, value in event.items()}
    if trace:
        lines = scrub(str(trace)).split("\n")[-_MAX_TRACEBACK_LINES:]
        clean["exception"] = "\n".join(f"  {_safe(line)}" for line in lines)
    return clean


def _log_uncaught(
    kind: type[BaseException], error: BaseException | None, trace: TracebackType | None
) -> None:
    text = "".join(traceback.format_exception(kind, error, trace)).rstrip()
    structlog.get_logger().critical("uncaught_exception", exception=text)


def configure_logs(level: str, stream: TextIO | None = None) -> None:
    """Log to `stream`, or standard error: readably on a terminal, and as JSON lines elsewhere."""
    stream = stream or sys.stderr
    threshold = logging.getLevelNamesMapping()[level.upper()]
    renderer: Processor = structlog.processors.JSONRenderer()
    if stream.isatty():
        renderer = structlog.dev.ConsoleRenderer(
            colors=not os.environ.get("NO_COLOR"),
            exception_formatter=structlog.dev.plain_traceback,
        )
    logger = _Logger(_writer(stream))
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            _sanitise,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: logger,
    )

    # Below WARNING, libraries print request lines and headers, in forms that we cannot foresee.
    root = logging.getLogger()
    root.handlers = [_LibraryHandler()]
    root.setLevel(max(threshold, logging.WARNING))
    logging.captureWarnings(True)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda e: _log_uncaught(e.exc_type, e.exc_value, e.exc_traceback)
    sys.unraisablehook = lambda e: _log_uncaught(e.exc_type, e.exc_value, e.exc_traceback)
