"""Reads the settings again for a reload, in a form that can be sent to the daemon."""

from contextlib import suppress
from dataclasses import dataclass

from cranker.settings.model import SettingsError
from cranker.settings.review import fresh_variables, settings_from


@dataclass(frozen=True, slots=True, repr=False)
class Fresh:
    variables: dict[str, str]  # secrets among them
    wallets: list[str]  # the addresses of the keys that they name; empty if those cannot be read


def read_afresh() -> Fresh:
    """Raises SettingsError if a setting is bad."""
    variables, wallets = fresh_variables(), []
    settings = settings_from(variables)
    with suppress(SettingsError):  # the daemon has its keys, and their files may be gone
        wallets = [str(key.pubkey()) for key in settings.wallets()]
    return Fresh(variables, wallets)
