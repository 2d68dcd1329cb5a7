"""Where pydantic-settings finds the variables: the environment, `.env`, or a given mapping."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dotenv.main import DotEnv
from pydantic.fields import FieldInfo
from pydantic_settings import DotEnvSettingsSource, EnvSettingsSource

from cranker.chain.files import UnreadableFile, read_small_text
from cranker.settings.mistakes import sound_lines
from cranker.settings.model import Settings
from cranker.settings.values import unquoted

MAX_ENV_FILE_BYTES = 2**20


class Source(EnvSettingsSource):
    """A settings source that strips quotes and comments, and treats an empty value as unset."""

    def prepare_field_value(
        self, field_name: str, field: FieldInfo, value: Any, value_is_complex: bool
    ) -> str | None:
        # Compose passes an empty value for whatever the operator did not set.
        return unquoted(value or "") or None

    @property
    def variables(self) -> dict[str, str]:
        """All that it holds, ours or not, by names in capitals."""
        return {name.upper(): unquoted(value or "") for name, value in self.env_vars.items()}


class Variables(Source):
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._given = variables
        super().__init__(Settings)

    def _load_env_vars(self) -> Mapping[str, str | None]:
        return _by_small_names(self._given)


class EnvFile(Source, DotEnvSettingsSource):
    """The `.env` source. `faults` has a line for each mistake that may hide a variable."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.faults: list[str] = []
        DotEnvSettingsSource.__init__(self, Settings, path, dotenv_filtering="only_existing")

    def _read_env_files(self) -> Mapping[str, str | None]:
        # The library would pass over a file that it cannot reach, and a line that it cannot read.
        path, text = self._path, ""
        try:
            # A virtual environment may have this name. A broken link is a file that went missing.
            if not path.is_dir() and (path.exists() or path.is_symlink()):
                text = read_small_text(path, MAX_ENV_FILE_BYTES)
        except OSError:
            cure = "start in a folder that this user may enter"
            self.faults.append(f"{path} cannot be looked for; {cure}")
        except UnreadableFile as error:
            self.faults.append(f"{path} {error}; repair it, or move it away")
        text, faults = sound_lines(text, os.environ, MAX_ENV_FILE_BYTES)
        self.faults += [f"{path}, {fault}" for fault in faults]
        return _by_small_names(DotEnv(None, io.StringIO(text), override=False).dict())


def _by_small_names(variables: Mapping[str, str | None]) -> dict[str, str | None]:
    # Sorted so that a name in capitals wins over the same in small letters, unless it is empty.
    names = sorted(variables, key=lambda name: (not variables[name], name), reverse=True)
    return {name.strip().lower(): variables[name] for name in names}
