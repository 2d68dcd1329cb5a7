"""Signed transactions, written down before they are sent, so that a crash loses none."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Entry:
    wire: str  # base64
    signature: str
    last_height: int  # of a block that may hold it
    note: str  # what the chain will show once it has landed
    # Release 0.2.0 wrote neither.
    slot: int | None = None  # of its blockhash
    balance: int | None = None  # its payer's, before it was signed


@dataclass(frozen=True, slots=True)
class Journal:
    """A line of JSON for each entry. The file is changed in place, so a lock on it holds."""

    path: Path
    genesis: str

    def entries(self) -> list[Entry]:
        """Those of this cluster. A line that was cut short was never sent."""
        entries = []
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError, KeyError):
                    record = json.loads(line)
                    if record["genesis"] == self.genesis:
                        entries.append(Entry(**record["entry"]))
        return entries

    def add(self, entries: Iterable[Entry]) -> None:
        lines = (json.dumps({"genesis": self.genesis, "entry": asdict(each)}) for each in entries)
        with self.path.open("a") as file:
            file.write("".join(f"\n{line}" for line in lines))
            file.flush()
            os.fsync(file.fileno())

    def clear(self) -> None:
        self.path.write_bytes(b"")
