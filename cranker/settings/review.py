"""Validates every variable, and builds the settings if all pass."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import structlog
from pydantic import ValidationError

from cranker.chain.keys.secrets import hide, hide_url
from cranker.settings import values
from cranker.settings.env_file import read_env_file
from cranker.settings.misspellings import is_meant_for_us, nearest
from cranker.settings.model import (
    ALL_VARIABLES,
    PREFIX,
    VARIABLES,
    Settings,
    SettingsError,
    parser_of,
)
from cranker.settings.readings import reading

ENV_FILE = Path(".env")

_STATE_DIR = f"{PREFIX}STATE_DIR"
_HEADER = f"{PREFIX}RPC_HEADER"
# Left empty, these fall back to something that spends more freely than may have been meant.
_LIMITS = ("MIN_PROFIT", "MAX_LOSS", "MAX_LOSS_PER_HOUR", "MAX_PRICE", "DRY_RUN")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of validating one variable."""

    name: str  # a variable's, or ".env"
    given: bool = True  # False: left at its default
    problem: str = ""  # one line with the name and the cure; empty if all is well
    fatal: bool = False  # False with a problem: only a warning
    value: object = field(default=None, repr=False)  # if given and sound; it may be a secret
    reading: str = ""  # the value in words, if it is of a kind that may be shown


@dataclass(frozen=True, slots=True)
class Review:
    verdicts: tuple[Verdict, ...]  # one for every real variable, after any others
    settings: Settings | None  # None if a verdict is fatal

    def settings_or_raise(self) -> Settings:
        if self.settings is None:
            raise SettingsError(next(each.problem for each in self.verdicts if each.fatal))
        return self.settings

    def log_warnings(self) -> None:
        for verdict in self.verdicts:
            if verdict.problem and not verdict.fatal:
                log.warning("setting_doubtful", problem=verdict.problem)


def settings_from(variables: Mapping[str, object]) -> Settings:
    """Settings from CRANKER_* names and their values alone, whatever the environment holds."""
    return review_variables({name: str(v) for name, v in variables.items()}).settings_or_raise()


def load_state_dir() -> Path:
    """The state folder, for commands that need no other setting."""
    variables, faults = _gather()
    for verdict in (*faults, *_unknown_names(variables)):
        if verdict.fatal and _STATE_DIR in verdict.problem:
            raise SettingsError(verdict.problem)
    try:
        return values.path(variables.get(_STATE_DIR) or _default_state_dir(variables))
    except ValueError as error:
        raise SettingsError(_problem(_STATE_DIR, str(error))) from None


def load_monthly_cost() -> int | None:
    """For `report`, which needs no other setting. None if it is not set."""
    name = f"{PREFIX}MONTHLY_COST"
    text = _gather()[0].get(name)
    try:
        return values.lamports(text) if text else None
    except ValueError as error:
        raise SettingsError(_problem(name, str(error))) from None


def review_environment() -> Review:
    """The process's environment, over the working folder's `.env`."""
    variables, faults = _gather()
    review = _review(variables)
    return Review((*faults, *review.verdicts), None if faults else review.settings)


def fresh_variables() -> dict[str, str]:
    """What the environment and `.env` now say. Raises SettingsError if any of it is bad."""
    variables, faults = _gather()
    if faults:
        raise SettingsError(faults[0].problem)
    settings = _review(variables).settings_or_raise()
    ours = {n: text for n, text in variables.items() if n in ALL_VARIABLES}
    return ours | {_STATE_DIR: str(settings.state_dir)}


def review_variables(variables: Mapping[str, str]) -> Review:
    return _review(_merged(variables))


def _review(variables: Mapping[str, str]) -> Review:
    given = {name: variables[name] for name in VARIABLES if variables.get(name)}
    _hide_secrets(given)
    fields: dict[str, Any] = {"state_dir": _default_state_dir(variables)}
    fields |= {key: variables[name] for name, key in ALL_VARIABLES.items() if variables.get(name)}
    settings, faults = None, _clashes(given)
    try:
        settings = Settings(**fields).behind_its_proxy()
    except ValidationError as invalid:
        for error in invalid.errors(include_input=False):
            fault = "is not set" if error["type"] == "missing" else str(error["ctx"]["error"])
            faults[PREFIX + str(error["loc"][0]).upper()] = fault

    verdicts = _unknown_names(variables) + (_unusable_proxies(settings) if settings else [])
    for name in VARIABLES:
        if name in faults:
            verdicts.append(Verdict(name, name in given, _problem(name, faults[name]), fatal=True))
        elif variables.get(name) == "" and name.removeprefix(PREFIX) in _LIMITS:
            verdicts.append(Verdict(name, False, f"{name} is empty, so its default applies"))
        elif name in given:
            parse = parser_of(name)
            value = parse(given[name])
            verdicts.append(Verdict(name, value=value, reading=reading(parse, value)))
        else:
            verdicts.append(Verdict(name, given=False))
    return Review(tuple(verdicts), None if any(each.fatal for each in verdicts) else settings)


def _gather() -> tuple[dict[str, str], list[Verdict]]:
    file, faults = read_env_file(ENV_FILE)
    verdicts = [Verdict(str(ENV_FILE), True, fault, fatal=True) for fault in faults]
    return _merged(os.environ, file), verdicts


def _merged(*sources: Mapping[str, str]) -> dict[str, str]:
    """By names in capitals. The first value wins, and in one source that of a name in capitals.

    An empty one gives way, since Compose passes that for whatever the operator did not set.
    """
    merged: dict[str, str] = {}
    for source in sources:
        for name, text in sorted(source.items()):
            name = name.strip().upper()
            merged[name] = merged.get(name) or values.unquoted(text)
    return merged


def _unknown_names(variables: Mapping[str, str]) -> list[Verdict]:
    verdicts = []
    for name in sorted(variables):
        if name not in VARIABLES and is_meant_for_us(name, variables[name]):
            real, slip = nearest(name, variables)
            advice = f"did you mean {real}?" if slip else f"it is ignored (the nearest is {real})"
            verdicts.append(Verdict(name, True, f"{name} is not a setting; {advice}", fatal=slip))
    return verdicts


def _clashes(given: Mapping[str, str]) -> dict[str, str]:
    """Faults that lie between variables."""
    faults = {}
    sponsoring = f"{PREFIX}SPONSOR_MODELS" in given or f"{PREFIX}SPONSOR_OPENERS" in given
    if sponsoring and f"{PREFIX}SPONSOR_BUDGET_PER_HOUR" not in given:
        faults[f"{PREFIX}SPONSOR_BUDGET_PER_HOUR"] = "is not set, though runs are sponsored"
    for name, entries in ((f"{PREFIX}WS_URL", values.ws_urls), (_HEADER, values.headers)):
        with suppress(KeyError, ValueError):  # either is missing or bad, which has its own verdict
            if len(entries(given[name])) > len(values.http_urls(given[f"{PREFIX}RPC_URL"])):
                kind = "entries" if name == _HEADER else "URLs"
                faults[name] = f"has more {kind} than {PREFIX}RPC_URL"
    return faults


def _unusable_proxies(settings: Settings) -> list[Verdict]:
    """Only a proxy that one of our URLs would go through is judged."""
    verdicts = {}
    others = [
        url.get_secret_value() for url in (settings.bundle_url, settings.heartbeat_url) if url
    ]
    for url in (*settings.rpc_urls, *settings.ws_urls, *others):
        if proxy := settings.proxy_for(url):
            try:
                values.http_url(proxy)
            except ValueError as error:
                name = "HTTPS_PROXY" if re.match("https|wss", url) else "HTTP_PROXY"
                name = name if getattr(settings, name.lower()) else "ALL_PROXY"
                cure = "give an HTTP proxy's URL, or list the endpoints' hosts in NO_PROXY"
                verdicts[name] = Verdict(name, True, f"{name} {error}; {cure}", fatal=True)
    return list(verdicts.values())


def _hide_secrets(given: Mapping[str, str]) -> None:
    hide(given.get(f"{PREFIX}BUNDLE_KEY", ""))
    for header in given.get(_HEADER, "").split(",")[: values.MAX_ENDPOINTS]:
        hide(header.partition(":")[2].strip())
    for name in ("RPC_URL", "WS_URL", "BUNDLE_URL", "NOTIFY", "HEARTBEAT_URL"):
        for url in given.get(PREFIX + name, "").replace(",", " ").split()[: values.MAX_ENDPOINTS]:
            if "://" in url:
                if not re.match("(?i)(http|ws)s?:", url):  # a token may stand in the host's place
                    hide(url)
                with suppress(ValueError):
                    hide_url(url)


def _default_state_dir(variables: Mapping[str, str]) -> str:
    if from_systemd := variables.get("STATE_DIRECTORY", "").split(":")[0]:
        return from_systemd
    xdg = variables.get("XDG_STATE_HOME", "")
    return f"{xdg}/cranker" if xdg.startswith("/") else "~/.local/state/cranker"


def _problem(name: str, fault: str) -> str:
    return f"{name} {fault}; give {Settings.model_fields[VARIABLES[name]].description}"
