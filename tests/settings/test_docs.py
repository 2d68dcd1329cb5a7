"""The manual and the example file say what the code does."""

import re
from pathlib import Path

from cranker.chain.keys import wallets
from cranker.chain.pubsub import subscriptions as pubsub
from cranker.chain.rpc import endpoint, node, transport
from cranker.rpc import shapes
from cranker.settings import Settings, env_file, settings_from, values
from cranker.settings.model import VARIABLES
from cranker.telemetry import logs

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/configuration.md").read_text()
DEFAULTS = dict(re.findall(r"^\| `(CRANKER_\w+)` \| (.+?) \|", MANUAL, re.MULTILINE))
REQUIRED = {"CRANKER_RPC_URL": "http://a", "CRANKER_PROGRAM_ID": "1" * 32, "CRANKER_KEYPAIR": "k"}


def test_the_manual_lists_every_variable_with_its_default():
    assert DEFAULTS.keys() == VARIABLES.keys()
    assert {name for name, text in DEFAULTS.items() if text == "required"} == REQUIRED.keys()
    stated = {name: text.strip("`") for name, text in DEFAULTS.items() if text.startswith("`")}
    assert settings_from(REQUIRED | stated) == settings_from(REQUIRED)
    for name in DEFAULTS.keys() - stated.keys():
        field = Settings.model_fields[VARIABLES[name]]
        assert field.is_required() or field.default in (None, (), frozenset()), name


def test_the_example_file_shows_real_variables_at_their_defaults():
    text = (ROOT / ".env.example").read_text()
    shown = dict(re.findall(r"^#?(CRANKER_\w+)=(.*)$", text, re.MULTILINE))
    assert REQUIRED.keys() < shown.keys() <= VARIABLES.keys()
    assert settings_from(shown | REQUIRED) == settings_from(REQUIRED)


def test_the_stated_limits_are_the_real_ones():
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \|$", MANUAL.split("## Limits")[1], re.MULTILINE)
    units = {"": 1, "KiB": 2**10, "MiB": 2**20}
    assert [int(number.replace(",", "")) * units[unit] for number, unit in rows] == [
        values.MAX_ENDPOINTS,
        wallets.MAX_WALLETS,
        wallets.MAX_FOLDER_ENTRIES,
        wallets.MAX_KEY_FILE_BYTES,
        env_file.MAX_ENV_FILE_BYTES,
        transport.MAX_REPLY_BYTES,
        node.MAX_BULK_REPLY_BYTES,
        shapes.MAX_ACCOUNT_BYTES,
        pubsub.MAX_FRAME_BYTES,
        endpoint.MAX_REQUESTS_IN_FLIGHT,
        logs.MAX_QUEUED_LINES,
        logs.MAX_VALUE_CHARS,
    ]
