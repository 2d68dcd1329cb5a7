"""Pausing, resuming and reloading a running daemon."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from types import NoneType

import structlog

from cranker.chain.errors import ChainError
from cranker.control.protocol import Refused
from cranker.service.parts import Parts
from cranker.settings import Settings, SettingsError, reloading, settings_from
from cranker.settings.fresh import Fresh, read_afresh

log = structlog.get_logger()

_PAUSE_FILE = "paused"


class Steering:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._pause_file = parts.place.folder / _PAUSE_FILE
        self._pausing, self._reloading = asyncio.Lock(), asyncio.Lock()
        parts.control.add("pause", NoneType, self._pause)
        parts.control.add("resume", NoneType, self._resume)
        parts.control.add("reload", Fresh, self._reload)
        parts.steer(paused=self._pause_file.exists())

    async def reload_at(self, hangup: asyncio.Event) -> None:
        while True:
            await hangup.wait()
            hangup.clear()
            try:
                fresh = await asyncio.to_thread(read_afresh)
            except SettingsError as error:
                _refusal(str(error))
            else:
                with suppress(Refused):
                    await self._reload(fresh, by_signal=True)

    async def _pause(self, _: None) -> int:
        """Returns how many transactions are signed and not yet booked."""
        async with self._pausing:
            self._parts.steer(paused=True)
            try:
                await asyncio.to_thread(_mark, self._pause_file)
            except OSError as error:
                raise Refused(
                    f"paused, but a restart would end the pause: {self._pause_file} "
                    f"cannot be written ({error.strerror})"
                ) from None
            return self._parts.snapshot().in_flight

    async def _resume(self, _: None) -> bool:
        """Returns whether it was paused."""
        async with self._pausing:
            try:
                self._pause_file.unlink(missing_ok=True)
            except OSError as error:
                cause = f"{self._pause_file} cannot be removed ({error.strerror})"
                raise Refused(f"still paused: {cause}") from None
            was_paused = self._parts.engine.paused
            self._parts.steer(paused=False)
            return was_paused

    async def _reload(self, fresh: Fresh, *, by_signal: bool = False) -> list[str]:
        """Returns the variables that changed. It takes all of them or none."""
        async with self._reloading:
            try:
                new = await asyncio.to_thread(self._settings_of, fresh, by_signal)
                changed = reloading.changed(self._parts.settings, new)
                await self._parts.adopt(new)
            except SettingsError as error:
                raise _refusal(str(error)) from None
            except ChainError as error:
                raise _refusal(f"CRANKER_RPC_URL cannot be used ({error})") from None
        log.info("reloaded", changed=changed)
        return changed

    def _settings_of(self, fresh: Fresh, by_signal: bool) -> Settings:
        """A command may know our folder and our keys by other paths than we do."""
        old, new = self._parts.settings, settings_from(fresh.variables)
        if not by_signal:
            new = new.model_copy(update={"state_dir": old.state_dir})
        same_keys = set(fresh.wallets) == set(map(str, self._parts.wallets))
        if same_keys:
            new = new.model_copy(update={"keypair": old.keypair})
        fixed = reloading.RESTART_ONLY.intersection(reloading.changed(old, new))
        if fresh.wallets and not same_keys:
            fixed |= {"CRANKER_KEYPAIR"}
        if fixed:
            raise SettingsError(f"a change of {' and '.join(sorted(fixed))} needs a restart")
        return new


def _refusal(problem: str) -> Refused:
    meaning = "the old settings stay in force"
    log.error("reload_refused", problem=problem, meaning=meaning)
    return Refused(f"{meaning}: {problem}")


def _mark(file: Path) -> None:
    """Make an empty file that outlasts a power cut."""
    file.touch()
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
