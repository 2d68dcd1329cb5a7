"""What a state folder shows of its daemon without the socket: the lock, a pause, and dry runs."""

import fcntl
import os
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from cranker.model.constants import LOCK_NAME

DRY_RUN_PREFIX = "dry-run-"

_PAUSE_NAME = "paused"


def holder(folder: Path) -> str | None:
    """The process that has the folder locked, in words."""
    try:
        with (folder / LOCK_NAME).open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                number = lock.read(16)
                return f"process {int(number)}" if number.isdigit() else "a process"
    except (FileNotFoundError, NotADirectoryError):
        pass
    return None


def dry_runs(state_dir: Path) -> list[Path]:
    """The folders of those that are running."""
    found = []
    for folder in sorted(state_dir.glob(f"{DRY_RUN_PREFIX}*")):
        with suppress(PermissionError):  # another user's
            found += [folder] if holder(folder) else []
    return found


class Pause(Enum):
    NONE = auto()
    ASKED = auto()
    CONFIRMED = auto()  # by a daemon, which has stopped sending


class PauseFile:
    """A daemon sends nothing while this file exists. It confirms that by filling the file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / _PAUSE_NAME

    def state(self) -> Pause:
        """Raises OSError if the folder has gone, which is no wish to resume."""
        try:
            return Pause.CONFIRMED if self.path.stat().st_size else Pause.ASKED
        except FileNotFoundError:
            self.path.with_name(LOCK_NAME).stat()
            return Pause.NONE

    def ask(self) -> None:
        """It outlasts a power cut."""
        if not self.path.exists():
            self.path.touch()
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def confirm(self) -> None:
        draft = self.path.with_suffix(".draft")  # the file itself may be root's
        with suppress(OSError):
            draft.write_text("The daemon has paused.\n")
            draft.replace(self.path)

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
