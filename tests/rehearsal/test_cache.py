import os

import pytest
from solders.hash import Hash

from cranker.localnet.standin.models import standin_model
from cranker.rehearsal.svm.cache import WeightsCache


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data + b"x",
        lambda data: data[:-1] + b"x",
        lambda data: b"x" + data[1:],
        lambda data: b"",
    ],
)
def test_a_damaged_file_is_a_miss_and_is_removed(tmp_path, damage):
    cache = WeightsCache(tmp_path, 10_000)
    cache.write(b"key", b"weights")
    assert cache.read(b"key", 7) == b"weights"
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(b"key", 7) is None
    assert not path.exists()


def test_the_least_recently_used_goes_first_and_others_files_stay(tmp_path):
    (tmp_path / "notes.weights").write_bytes(bytes(5_000))
    cache = WeightsCache(tmp_path, 2_500)
    cache.write(b"used", bytes(1_000))
    cache.write(b"unused", bytes(1_000))
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    cache.read(b"used", 1_000)
    cache.write(b"new", bytes(1_000))
    cache.write(b"too large", bytes(3_000))
    assert [key for key in (b"used", b"unused", b"new") if cache.read(key, 1_000)] == [
        b"used",
        b"new",
    ]
    assert len(list(tmp_path.iterdir())) == 3


async def test_weights_are_downloaded_once_for_each_cluster(chain, start):
    run, section = chain.open(), standin_model("quick").sections[1]
    downloads = []
    for genesis in (chain.genesis, chain.genesis, Hash.new_unique()):
        chain.genesis = genesis
        chain.read_bytes.clear()
        assert (await start().first_answer(run)).rehearsed
        downloads.append(chain.read_bytes[section] > 0)
    assert downloads == [True, False, True]


async def test_a_folder_that_cannot_be_written_does_not_stop_rehearsal(chain, start, tmp_path):
    (tmp_path / "file").touch()
    end = await start(cache_dir=tmp_path / "file" / "weights").follow(chain.open())
    assert (end.end_turn, end.rehearsed) == (24, True)
