"""Pausing, resuming and reloading a running daemon."""

import asyncio
from contextlib import suppress
from types import NoneType

import structlog

from cranker.chain.errors import ChainError
from cranker.control.folder import Pause, PauseFile
from cranker.control.protocol import Refused
from cranker.service.notices import vet_notify_urls
from cranker.service.parts import Parts
from cranker.settings import Settings, SettingsError, reloading, settings_from
from cranker.settings.fresh import Fresh, Reloaded, read_afresh

log = structlog.get_logger()

_PAUSE_LOOK_S = 1.0


class Steering:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._pause_file = PauseFile(parts.place.folder)
        self._pausing, self._reloading = asyncio.Lock(), asyncio.Lock()
        parts.control.add("pause", NoneType, self._pause)
        parts.control.add("resume", NoneType, self._resume)
        parts.control.add("acknowledge", NoneType, self._acknowledge)
        parts.control.add("reload_settings", Fresh, self._reload)
        self._on_file = self._pause_file.path.exists()  # as last seen
        parts.steer(paused=self._on_file)
        _explain_direct_route(parts.settings)

    async def follow_pause_file(self) -> None:
        """So that a pause works where the socket does not."""
        while True:
            await asyncio.sleep(_PAUSE_LOOK_S)
            async with self._pausing:
                try:
                    state = await asyncio.to_thread(self._pause_file.state)
                except OSError:
                    continue
                if self._on_file != (state is not Pause.NONE):
                    self._on_file = not self._on_file
                    self._parts.steer(paused=self._on_file)
                if state is Pause.ASKED:
                    await asyncio.to_thread(self._pause_file.confirm)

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
                await asyncio.to_thread(self._pause_file.ask)
                self._on_file = True
            except OSError as error:
                raise Refused(
                    f"paused, but a restart would end the pause: {self._pause_file.path} "
                    f"cannot be written ({error.strerror})"
                ) from None
            return self._parts.snapshot().in_flight

    async def _resume(self, _: None) -> bool:
        """Returns whether it was paused."""
        async with self._pausing:
            try:
                self._pause_file.remove()
                self._on_file = False
            except OSError as error:
                cause = f"{self._pause_file.path} cannot be removed ({error.strerror})"
                raise Refused(f"still paused: {cause}") from None
            was_paused = self._parts.engine.paused
            self._parts.steer(paused=False)
            return was_paused

    async def _acknowledge(self, _: None) -> dict[str, int]:
        """Returns what had left each wallet."""
        withdrawals, now = self._parts.withdrawals, self._parts.driver.now()
        amounts = {str(wallet): lamports for wallet, lamports in withdrawals.by_wallet(now).items()}
        if amounts:
            self._parts.ledger.offer(withdrawals.acknowledge(now))
            log.info("withdrawal_acknowledged", lamports=amounts)
        return amounts

    async def _reload(self, fresh: Fresh, *, by_signal: bool = False) -> Reloaded:
        """It takes all of the new settings or none."""
        async with self._reloading:
            try:
                new, kept = await asyncio.to_thread(self._settings_of, fresh, by_signal)
                changes = reloading.changes(self._parts.settings, new)
                if "CRANKER_NOTIFY" in changes:
                    await vet_notify_urls(new)
                await self._parts.adopt(new)
            except SettingsError as error:
                raise _refusal(str(error)) from None
            except ChainError as error:
                raise _refusal(f"CRANKER_RPC_URL cannot be used ({error})") from None
        done = Reloaded(changes, {name: reloading.in_words(new, name) for name in kept})
        log.info("reloaded", changed=list(changes), values=changes, kept=done.kept)
        if "CRANKER_DIRECT" in changes:
            _explain_direct_route(new)
        return done

    def _settings_of(self, fresh: Fresh, by_signal: bool) -> tuple[Settings, list[str]]:
        """A command may know our folder and our keys by other paths than we do."""
        old = self._parts.settings
        new, kept = reloading.guarded(old, settings_from(fresh.variables), fresh.given)
        if not by_signal:
            new = new.model_copy(update={"state_dir": old.state_dir})
        same_keys = set(fresh.wallets) == set(map(str, self._parts.wallets))
        if same_keys:
            new = new.model_copy(update={"keypair": old.keypair})
        fixed = reloading.RESTART_ONLY.intersection(reloading.changes(old, new))
        if fresh.wallets and not same_keys:
            fixed |= {"CRANKER_KEYPAIR"}
        if fixed:
            raise SettingsError(f"a change of {' and '.join(sorted(fixed))} needs a restart")
        return new, kept


def _refusal(problem: str) -> Refused:
    meaning = "the old settings stay in force"
    log.error("reload_refused", problem=problem, meaning=meaning)
    return Refused(f"{meaning}: {problem}")


def _explain_direct_route(settings: Settings) -> None:
    if settings.proxy_variable and not settings.direct:
        meaning = "turns go by RPC, since direct sends would show leaders this host's address"
        log.warning("direct_off", reason=settings.why_not_direct, meaning=meaning)
