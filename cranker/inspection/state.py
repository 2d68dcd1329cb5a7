"""The checks of the state folder and its ledger."""

import errno
import os
import sqlite3
import tempfile
from dataclasses import dataclass
from pathlib import Path

from solders.hash import Hash
from solders.pubkey import Pubkey

from cranker.inspection.findings import Finding, Grade, Topic
from cranker.ledger.errors import LedgerError, explain
from cranker.ledger.journal import entries
from cranker.ledger.storage import database


@dataclass(frozen=True, slots=True)
class Binding:
    """The cluster and the program that a ledger belongs to."""

    genesis_hash: Hash
    program_id: Pubkey


def check_state(folder: Path, program_id: Pubkey, genesis_hash: Hash | None) -> Topic:
    """It takes no lock and leaves nothing behind, so a daemon may be using the folder."""
    return Topic("State folder", [_writable(folder), _ledger(folder, program_id, genesis_hash)])


def _writable(folder: Path) -> Finding:
    """No cure here is to leave a folder for a new one, which would restart the loss limits."""
    existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
    if _is_broken_link(existing):
        detail = f"{existing} is a broken link; restore or mount what it points to"
        return Finding(Grade.FAIL, "writing", detail)
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        detail = str(explain(error, database.ledger_path(folder)))
        if existing != folder:
            detail = f"{folder} cannot be created in {existing}; {detail}"
        return Finding(Grade.FAIL, "writing", detail)
    for path in folder.glob("ledger.*"):
        if not os.access(path, os.W_OK) and path.exists():
            detail = f"{path} is read-only to this user; correct its owner and permissions"
            return Finding(Grade.FAIL, "writing", detail)
    state = "is writable" if existing == folder else "can be created"
    return Finding(Grade.PASS, "writing", f"{folder} {state}")


def _is_broken_link(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ELOOP)
    return False


def _ledger(folder: Path, program_id: Pubkey, genesis_hash: Hash | None) -> Finding:
    try:
        binding = _read_binding(database.ledger_path(folder))
    except LedgerError as error:
        return Finding(Grade.FAIL, "ledger", str(error))
    if binding is None:
        return Finding(Grade.PASS, "ledger", "has no books yet")
    if binding.program_id != program_id:
        return Finding(
            Grade.FAIL,
            "ledger",
            f"belongs to program {binding.program_id}; correct CRANKER_PROGRAM_ID, "
            "or give this program its own CRANKER_STATE_DIR",
        )
    if genesis_hash is None:
        return Finding(Grade.SKIP, "ledger", "no endpoint named a cluster to compare it with")
    if binding.genesis_hash != genesis_hash:
        return Finding(
            Grade.FAIL,
            "ledger",
            f"belongs to another cluster, with genesis hash {binding.genesis_hash}; "
            "correct CRANKER_RPC_URL, or give this cluster its own CRANKER_STATE_DIR",
        )
    return Finding(Grade.PASS, "ledger", "belongs to this cluster and program")


def _read_binding(path: Path) -> Binding | None:
    """A ledger that the daemon would refuse as damaged is refused here too."""

    def query(db: sqlite3.Connection) -> Binding | None:
        database.verify(db, path)
        cluster, program = entries.fact(db, "cluster"), entries.fact(db, "program")
        if cluster is None or program is None:
            return None
        return Binding(Hash.from_string(cluster), Pubkey.from_string(program))

    try:
        return database.read(path, query)
    except FileNotFoundError:
        return None
    except (sqlite3.Error, OSError, ValueError) as error:
        raise explain(error, path) from error
