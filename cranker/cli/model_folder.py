"""A model that is ready to publish: a folder of section files, and `model.json`."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from cranker.chain.files import REPLACED, UNREADABLE_CHARACTER, UnreadableFile, read_small_text
from cranker.curta.accounts import (
    MAX_SECTION_BYTES,
    MAX_SECTIONS,
    ModelConfig,
)

MANIFEST = "model.json"

_MAX_MANIFEST_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class ReadyModel:
    name: str
    config: ModelConfig
    sections: Sequence[bytes] = field(repr=False)
    weights_hash: bytes


class _Manifest(msgspec.Struct):
    name: str
    config: ModelConfig
    weights_hash: Annotated[str, msgspec.Meta(pattern="^[0-9a-fA-F]{64}$")]
    sections: Annotated[list[str], msgspec.Meta(min_length=2, max_length=MAX_SECTIONS)]


def write_model_folder(folder: Path, model: ReadyModel) -> None:
    """The manifest comes last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)
    files = [f"section-{number:02}.bin" for number in range(len(model.sections))]
    for file, section in zip(files, model.sections, strict=True):
        (folder / file).write_bytes(section)
    manifest = {
        "name": model.name,
        "config": asdict(model.config),
        "weights_hash": model.weights_hash.hex(),
        "sections": files,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def read_model_folder(path: Path) -> ReadyModel:
    """`path` is the folder, or its manifest. Raises a ValueError that names the faulty file."""
    if path.is_file() and path.suffix.lower() != ".json":
        raise ValueError(
            f"{path} is a file; give a folder of ready sections with its {MANIFEST}, such as "
            "`cranker localnet convert` makes for a localnet"
        )
    source = path if path.is_file() else path / MANIFEST
    try:
        manifest = msgspec.json.decode(read_small_text(source, _MAX_MANIFEST_BYTES), type=_Manifest)
    except UnreadableFile as error:
        raise ValueError(f"{source} {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{source} does not describe a model: {error}") from None
    if REPLACED in manifest.name:
        raise ValueError(f"the name in {source} {UNREADABLE_CHARACTER}")
    files = [_section_file(source.parent, name) for name in manifest.sections]
    sections = [file.read_bytes() for file in files]
    return ReadyModel(
        manifest.name, manifest.config, sections, bytes.fromhex(manifest.weights_hash)
    )


def _section_file(folder: Path, name: str) -> Path:
    file = folder / name
    # The folder may be a stranger's, and whatever it names would be made public for good.
    if not file.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"the section {name} lies outside {folder}; copy it in")
    if not file.is_file():
        raise ValueError(f"the section {file} is missing")
    if not 1 <= (size := file.stat().st_size) <= MAX_SECTION_BYTES:
        raise ValueError(f"a section has 1 to {MAX_SECTION_BYTES:,} bytes; {file} has {size:,}")
    return file
