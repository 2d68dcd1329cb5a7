import fcntl
from types import SimpleNamespace

import pytest

from cranker.ledger.storage.database import ledger_path
from cranker.model.constants import LOCK_NAME
from cranker.service.place import place_for


@pytest.mark.parametrize("dry_run", [False, True])
async def test_any_start_clears_the_folders_of_killed_dry_runs_alone(tmp_path, dry_run):
    killed, running, starting = (tmp_path / f"dry-run-{name}" for name in "abc")
    for folder in (killed, running, starting):
        folder.mkdir()
        (folder / LOCK_NAME).touch()
    for folder in (killed, running):
        ledger_path(folder).touch()
    settings = SimpleNamespace(
        state_dir=tmp_path, dry_run=dry_run, metrics_port=0, metrics_addr=("127.0.0.1", 0)
    )
    with (running / LOCK_NAME).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with place_for(settings):
            pass
    assert set(tmp_path.iterdir()) == {running, starting}
