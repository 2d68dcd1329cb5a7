"""The files in which paying commands keep what they have signed, until they have reported it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cranker.cli.exits import fail

RESUME = "run the same command again, which finishes it and never pays twice"


@contextmanager
def locked_journal(journal: Path) -> Iterator[None]:
    """The journal is removed afterwards if it is empty."""
    try:
        journal.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        journal.parent.mkdir(mode=0o700, exist_ok=True)
        with journal.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink == 0:  # its holder has just finished
                raise BlockingIOError
            try:
                yield
            finally:
                if os.fstat(file.fileno()).st_size == 0:
                    journal.unlink(missing_ok=True)
    except BlockingIOError:
        fail("the same command is already running")
    except BrokenPipeError:
        raise
    except OSError as error:
        fail(f"cannot keep a journal in {journal.parent}: {error.strerror}; see CRANKER_STATE_DIR")
