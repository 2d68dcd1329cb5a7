import json
import os

import pytest

from cranker.cli.model_folder import ReadyModel, read_model_folder, write_model_folder
from cranker.curta import ModelConfig

MODEL = ReadyModel("conte é", ModelConfig(8, 16, 1, 2, 2, 64, 32), [b"a", b"bc"], bytes(range(32)))


@pytest.fixture
def folder(tmp_path):
    write_model_folder(tmp_path / "model", MODEL)
    return tmp_path / "model"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_reads_back_however_its_manifest_was_saved(folder, encoding):
    manifest = folder / "model.json"
    manifest.write_text(manifest.read_text(), encoding, newline="\r\n")
    assert read_model_folder(folder) == read_model_folder(manifest) == MODEL


def test_a_name_that_cannot_be_read_is_not_published(folder):
    manifest = folder / "model.json"
    manifest.write_text(manifest.read_text().replace("\\u00e9", "é"), "cp1252")
    with pytest.raises(ValueError, match=r"the name in .* as UTF-8"):
        read_model_folder(folder)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weights_hash": "abc"}, "weights_hash"),
        ({"config": {"dim": 8}}, "hidden_dim"),
        ({"sections": ["section-00.bin"]}, "length >= 2"),
        ({"sections": ["section-00.bin", "gone"]}, "gone is missing"),
        ({"sections": ["section-00.bin", "empty"]}, "empty has 0"),
        ({"sections": ["section-00.bin", "huge"]}, "huge has 10,483,713"),
        ({"sections": ["section-00.bin", "../private"]}, "outside"),
        ({"sections": ["section-00.bin", "link"]}, "outside"),
    ],
)
def test_a_fault_is_named(folder, change, words):
    for name in ("empty", "huge", "../private"):
        (folder / name).touch()
    os.truncate(folder / "huge", 10_483_713)
    (folder / "link").symlink_to("../private")
    manifest = folder / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ValueError, match=words):
        read_model_folder(folder)


def test_what_is_not_a_model_folder(folder):
    with pytest.raises(ValueError, match="give a folder of ready sections"):
        read_model_folder(folder / "section-00.bin")
    with pytest.raises(ValueError, match=r"model\.json cannot be read"):
        read_model_folder(folder.parent)
