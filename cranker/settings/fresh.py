"""Reads the settings again for a reload, in a form that can be sent to the daemon."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cranker.settings.model import ALL_VARIABLES, SettingsError
from cranker.settings.review import fresh_variables, settings_from


@dataclass(frozen=True, slots=True, repr=False)
class Fresh:
    variables: dict[str, str]  # secrets among them
    wallets: list[str]  # the addresses of the keys that they name; empty if those cannot be read
    given: frozenset[str]  # the variables that have a value, or whose default was asked for


@dataclass(frozen=True, slots=True)
class Reloaded:
    """Values in words, by variable."""

    changes: dict[str, str]
    kept: dict[str, str]


def read_afresh(reset: Sequence[str] = ()) -> Fresh:
    """Raises SettingsError if a setting is bad."""
    variables, wallets = fresh_variables(), []
    given = frozenset(name for name, text in variables.items() if text)
    for name in (defaulted := {name.upper() for name in reset}):
        if name not in ALL_VARIABLES:
            raise SettingsError("--reset takes a variable's whole name, as CRANKER_MAX_PRICE")
        if name in given:
            raise SettingsError(f"{name} is still set, so --reset cannot give it its default")
    settings = settings_from(variables)
    with suppress(SettingsError):  # the daemon has its keys, and their files may be gone
        wallets = [str(key.pubkey()) for key in settings.wallets()]
    return Fresh(variables, wallets, given | defaulted)
