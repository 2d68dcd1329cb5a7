"""The ledger's errors. Each message says how to fix the problem."""

import errno
import sqlite3
from pathlib import Path


class LedgerError(Exception):
    """The ledger cannot be opened, read or written. The message says why."""


class OthersLedger(LedgerError):
    """The ledger belongs to another cluster or program."""


class FolderInUse(LedgerError):
    """Another process holds the state folder's lock. `fact` says so, and gives no advice."""

    def __init__(self, fact: str) -> None:
        super().__init__(f"{fact}; stop it, or give this one its own CRANKER_STATE_DIR")
        self.fact = fact


def damaged(path: Path, detail: object) -> LedgerError:
    return LedgerError(
        f"the ledger {path} is corrupt ({detail}); stop the daemon and restore a backup, "
        "or move the state folder aside to start new books"
    )


def explain(error: Exception, path: Path) -> LedgerError:
    if isinstance(error, LedgerError):
        return error
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the low byte is the primary code
    number = getattr(error, "errno", None)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return damaged(path, error)
    if code == sqlite3.SQLITE_FULL or number in (errno.ENOSPC, errno.EDQUOT):
        cause = "its disk is full; free some space"
    elif code == sqlite3.SQLITE_READONLY or number == errno.EROFS:
        cause = "it is read-only; check the mount and the permissions"
    elif code == sqlite3.SQLITE_CANTOPEN or number in (errno.EACCES, errno.EPERM):
        cause = "it cannot be opened; check the owner and permissions of the state folder"
    elif code == sqlite3.SQLITE_BUSY:
        cause = "another program holds a write lock on it; close that program"
    elif code == sqlite3.SQLITE_IOERR:
        cause = "its disk reports an I/O error; check free space, quotas and the mount"
    elif number in (errno.EEXIST, errno.ENOTDIR):
        cause = f"{path.parent} is not a folder; set CRANKER_STATE_DIR to one"
    else:
        cause = f"{type(error).__name__}: {error}"
    return LedgerError(f"cannot use the ledger {path}: {cause}")
