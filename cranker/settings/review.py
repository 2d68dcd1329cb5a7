"""Judges every variable, and builds the settings if all pass."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog
from pydantic import ValidationError

from cranker.chain.secrets import hide, hide_url
from cranker.settings import values
from cranker.settings.model import PREFIX, VARIABLES, Settings, SettingsError, parser_of
from cranker.settings.readings import reading
from cranker.settings.sources import clean, is_meant_for_us, nearest, read_env_file

ENV_FILE = Path(".env")

_STATE_DIR = f"{PREFIX}STATE_DIR"
# Left empty, these fall back to something that spends more freely than may have been meant.
_LIMITS = ("MIN_PROFIT", "MAX_LOSS", "MAX_LOSS_PER_HOUR", "MAX_PRICE", "DRY_RUN")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Verdict:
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
    for verdict in (*faults, *_strangers(variables)):
        if verdict.fatal and _STATE_DIR in verdict.problem:
            raise SettingsError(verdict.problem)
    try:
        return values.path(variables.get(_STATE_DIR) or _default_state_dir(variables))
    except ValueError as error:
        raise SettingsError(_problem(_STATE_DIR, str(error))) from None


def review_environment() -> Review:
    """The process's environment, over the working folder's `.env`."""
    variables, faults = _gather()
    review = review_variables(variables)
    return Review((*faults, *review.verdicts), None if faults else review.settings)


def review_variables(variables: Mapping[str, str]) -> Review:
    variables = _normalised(variables)
    given = {name: variables[name] for name in VARIABLES if variables.get(name)}
    _hide_secrets(given)
    texts = {_STATE_DIR: _default_state_dir(variables), **given}
    settings, faults = None, _clashes(given)
    try:
        settings = Settings(**{VARIABLES[name]: text for name, text in texts.items()})  # type: ignore[arg-type]
    except ValidationError as invalid:
        for error in invalid.errors(include_input=False):
            fault = "is not set" if error["type"] == "missing" else str(error["ctx"]["error"])
            faults[PREFIX + str(error["loc"][0]).upper()] = fault

    verdicts = _strangers(variables)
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
    from_file, faults = read_env_file(ENV_FILE, os.environ)
    variables = _normalised(from_file)
    for name, value in _normalised(os.environ).items():
        # Compose passes an empty value for whatever the operator did not set.
        variables[name] = value or variables.get(name, "")
    return variables, [Verdict(str(ENV_FILE), True, fault, fatal=True) for fault in faults]


def _normalised(variables: Mapping[str, str]) -> dict[str, str]:
    # Sorted so that a name in capitals wins over the same in small letters.
    ordered = sorted(variables.items(), reverse=True)
    return {name.strip().upper(): clean(value) for name, value in ordered}


def _strangers(variables: Mapping[str, str]) -> list[Verdict]:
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
    with suppress(KeyError, ValueError):  # either is missing or bad, which is reported by itself
        rpc_urls = values.http_urls(given[f"{PREFIX}RPC_URL"])
        if len(values.ws_urls(given[f"{PREFIX}WS_URL"])) > len(rpc_urls):
            faults[f"{PREFIX}WS_URL"] = f"has more URLs than {PREFIX}RPC_URL"
    return faults


def _hide_secrets(given: Mapping[str, str]) -> None:
    hide(given.get(f"{PREFIX}BUNDLE_KEY", ""))
    for name in ("RPC_URL", "WS_URL", "BUNDLE_URL"):
        for url in given.get(PREFIX + name, "").replace(",", " ").split()[: values.MAX_ENDPOINTS]:
            if "://" in url:
                with suppress(ValueError):
                    hide_url(url)


def _default_state_dir(variables: Mapping[str, str]) -> str:
    if from_systemd := variables.get("STATE_DIRECTORY", "").split(":")[0]:
        return from_systemd
    xdg = variables.get("XDG_STATE_HOME", "")
    return f"{xdg}/cranker" if xdg.startswith("/") else "~/.local/state/cranker"


def _problem(name: str, fault: str) -> str:
    return f"{name} {fault}; give {Settings.model_fields[VARIABLES[name]].description}"
