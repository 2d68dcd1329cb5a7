"""Reads the wallets' keys from a file or a folder. No error quotes a file's content."""

import os
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import structlog
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.chain.files import UnreadableFile, read_small_text
from cranker.chain.keys.secrets import hide_keypair

MAX_WALLETS = 64
MAX_KEY_FILE_BYTES = 16_384
MAX_FOLDER_ENTRIES = 1_024

_KEY_BYTES = 64
_BASE58 = re.compile(r"[1-9A-HJ-NP-Za-km-z]{32,90}")
_NUMBERS = re.compile(r"\[\s*(\d{1,3}(?:\s*,\s*\d{1,3})*)\s*(?:,\s*)?\]", re.ASCII)
_START_OF_A_KEY = re.compile(r"\[\s*\d+\s*,|\w{60,}$")
_FORMS = "a JSON array of 64 numbers, as solana-keygen writes, or the key in base58"
_HALF_A_KEY = (
    "holds 32 bytes in base58: either an address, or only the secret half of a key, as some "
    "wallets export it; export the whole key of 64 bytes, which is about 88 characters long"
)

log = structlog.get_logger()


class WalletError(Exception):
    """The keys cannot be used. The message names the cause and the cure."""


class _NotAKey(WalletError):
    """The file does not even resemble a key, so in a folder it is only a stray."""

    in_a_folder = "is not a key file, and was skipped"


class _HalfAKey(_NotAKey):
    in_a_folder = f"was skipped: it {_HALF_A_KEY}"


@dataclass(frozen=True, slots=True, repr=False)
class Wallets:
    keypairs: list[Keypair]
    warnings: list[str]


def load_wallets(path: Path) -> list[Keypair]:
    wallets = read_wallets(path)
    for warning in wallets.warnings:
        log.warning("key_file_doubtful", problem=warning)
    return wallets.keypairs


def read_wallets(path: Path) -> Wallets:
    """The distinct keys in order of file name, and what the operator should know about them."""
    try:
        folder = stat.S_ISDIR(path.stat().st_mode)
    except (OSError, ValueError) as error:
        raise WalletError(_why_missing(path, error)) from None

    found: dict[Pubkey, Keypair] = {}
    warnings = []
    for file in _files_in(path) if folder else [path]:
        try:
            keypair = _read_key(file)
        except _NotAKey as error:
            if not folder:
                raise
            warnings.append(f"{file} {error.in_a_folder}")
            continue
        if keypair.pubkey() in found:
            warnings.append(f"{file} repeats the wallet {keypair.pubkey()}, which is used once")
        found[keypair.pubkey()] = keypair
        if len(found) > MAX_WALLETS:
            raise WalletError(f"{path} holds more than {MAX_WALLETS} wallets; move some elsewhere")
        if _others_can_read(file):
            warnings.append(f"{file} can be read by other users; run chmod 600 on it")
    if not found:
        halves = "".join(f" ({each})" for each in warnings if each.endswith(_HALF_A_KEY))
        raise WalletError(f"{path} holds no key file; add one with {_FORMS}{halves}")
    return Wallets(list(found.values()), warnings)


def write_key(path: Path, key: Keypair) -> Path:
    """Save a key as the Solana tools do, owner-only. In a folder, its address is its name."""
    try:
        file = path / f"{key.pubkey()}.json" if path.is_dir() else path
        with open(file, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(key.to_json())
            stream.flush()
            os.fsync(stream.fileno())
    except FileExistsError:
        raise WalletError(f"{path} exists, and may hold a key; give another name") from None
    except OSError as error:
        raise WalletError(f"cannot write {path}: {error.strerror}") from None
    return file


def staked_identity(keypairs: list[Keypair], wallets: Collection[Pubkey]) -> Keypair:
    if len(keypairs) > 1:
        raise WalletError(f"the folder holds {len(keypairs)} keys; give the path of one key file")
    if keypairs[0].pubkey() in wallets:
        raise WalletError("it is also a wallet, and would pay for turns; keep the two keys apart")
    return keypairs[0]


def _why_missing(path: Path, error: Exception) -> str:
    # What was given as a path may be the key itself, or its seed phrase.
    text = str(path)
    shaped_like_a_path = path.suffix or path.is_absolute() or len(text) < 32
    if not shaped_like_a_path or re.search(r"[\w+]{32}|\d,\s*\d|(\S+ ){5}|^[\w+/=]{86,88}$", text):
        return "no such file or folder; give the path of a key file, never the key itself"
    if isinstance(error, PermissionError):
        return f"{path} is out of this user's reach; check the permissions of its folders"
    return f"{path} does not exist; give the path of a key file, or of a folder of them"


def _files_in(folder: Path) -> list[Path]:
    """Hidden entries are left out: they include the `..data` that Kubernetes' links point into."""
    files = []
    try:
        with os.scandir(folder) as entries:
            for count, entry in enumerate(entries, start=1):
                if count > MAX_FOLDER_ENTRIES:
                    raise WalletError(
                        f"{folder} has more than {MAX_FOLDER_ENTRIES} entries; "
                        "give a folder that holds only keys"
                    )
                if not entry.name.startswith(".") and entry.is_file():
                    files.append(folder / entry.name)
    except OSError:
        raise WalletError(f"{folder} cannot be listed; check its permissions") from None
    return sorted(files)


def _read_key(file: Path) -> Keypair:
    try:
        text = read_small_text(file, MAX_KEY_FILE_BYTES)
    except UnreadableFile as error:
        if not os.access(file, os.R_OK):
            raise WalletError(f"{file} {error}; let this user read it") from None
        raise _NotAKey(f"{file} {error}; it must hold {_FORMS}") from None

    text = text.strip().strip("\"'").strip()
    if numbers := _NUMBERS.fullmatch(text):
        values = [int(number) for number in numbers[1].split(",")]
        if len(values) != _KEY_BYTES or max(values) > 255:
            raise WalletError(f"{file} has {len(values)} numbers, but a key is 64 from 0 to 255")
        raw = bytes(values)
    elif _BASE58.fullmatch(text):
        try:
            # A signature is 64 bytes in base58 too, and its parser does not panic.
            raw = bytes(Signature.from_string(text))
        except ValueError:
            if len(text) <= 44:
                raise _HalfAKey(f"{file} {_HALF_A_KEY}") from None
            raise WalletError(f"{file} holds a damaged key; export it again") from None
    else:
        kind = WalletError if _START_OF_A_KEY.match(text) else _NotAKey
        raise kind(f"{file} does not hold one whole key; it must hold {_FORMS}")

    keypair = Keypair.from_seed(raw[:32])
    hide_keypair(keypair)
    if bytes(keypair) != raw:
        raise WalletError(f"{file} holds a damaged key, whose halves do not match; export it again")
    return keypair


def _others_can_read(file: Path) -> bool:
    mode = stat.S_IMODE(file.stat().st_mode)
    # systemd's credentials and Kubernetes' fsGroup use 0440 to let in only the service.
    return bool(mode & 0o044) and mode != 0o440
