import base64
import json
from pathlib import Path

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys.wallets import MAX_WALLETS, WalletError, load_wallets, read_wallets


def key(number):
    return Keypair.from_seed(bytes([number]) + bytes(range(101, 132)))


KEY = key(0)
ARRAY = json.dumps(list(bytes(KEY)))


def save(path, content, mode=0o600):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(mode)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", [ARRAY, ARRAY.replace(",", ",\r\n ") + "\r\n", str(KEY), f'  "{KEY}" \r\n\r\n']
)
def test_a_key_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert load_wallets(save(tmp_path / "key", text.encode(encoding))) == [KEY]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "does not hold one whole key"),
        (ARRAY[:-30], "does not hold one whole key"),
        (f"{KEY}\n{key(1)}", "does not hold one whole key"),
        (json.dumps(list(bytes(KEY))[:32]), "has 32 numbers"),
        (json.dumps([256, *bytes(KEY)[1:]]), "from 0 to 255"),
        (json.dumps([1, *bytes(KEY)[1:]]), "halves do not match"),
        (str(KEY)[:70], "damaged"),
        (str(KEY.pubkey()), "either an address, or only the secret half.*export the whole key"),
        (b"\x89PNG\0\0", "not text"),
        (" " * 20_000 + ARRAY, "larger than the limit"),
    ],
    ids=range(10),
)
def test_a_bad_key_file_is_refused_by_name_without_its_content(tmp_path, content, cause):
    with pytest.raises(WalletError, match=cause) as caught:
        load_wallets(save(tmp_path / "id.json", content))
    assert "id.json" in str(caught.value)
    assert str(KEY)[:12] not in str(caught.value)
    assert "101, 102" not in str(caught.value)


@pytest.mark.parametrize(
    "pasted",
    [str(KEY), ARRAY, bytes(KEY).hex(), base64.b64encode(bytes(KEY)).decode(), "apple " * 12],
    ids=["base58", "array", "hex", "base64", "phrase"],
)
def test_a_key_in_place_of_its_path_is_not_repeated(pasted):
    with pytest.raises(WalletError, match="never the key itself") as caught:
        load_wallets(Path(pasted))
    assert pasted[:10] not in str(caught.value)


def test_half_a_key_in_a_folder_is_explained(tmp_path):
    half = str(Pubkey(bytes(KEY)[:32]))
    save(tmp_path / "a.txt", half)
    with pytest.raises(WalletError, match="only the secret half") as caught:
        load_wallets(tmp_path)
    save(tmp_path / "b.json", ARRAY)
    [warning] = read_wallets(tmp_path).warnings
    assert "only the secret half" in warning
    assert half[:8] not in warning + str(caught.value)


def test_a_missing_file_is_named():
    with pytest.raises(WalletError, match=r"keys/none\.json does not exist"):
        load_wallets(Path("keys/none.json"))


def test_a_folder_yields_its_distinct_keys_and_names_the_rest(tmp_path):
    save(tmp_path / "b.json", ARRAY)
    save(tmp_path / "a.txt", str(key(1)))
    save(tmp_path / "b.json.bak", ARRAY)
    save(tmp_path / "README.md", "Hot wallets.")
    save(tmp_path / "photo.png", bytes(100_000))
    save(tmp_path / ".DS_Store", bytes(10))
    (tmp_path / "old").mkdir()
    wallets = read_wallets(tmp_path)
    assert wallets.keypairs == [key(1), KEY]
    named = [Path(warning.split()[0]).name for warning in wallets.warnings]
    assert named == ["README.md", "b.json.bak", "photo.png"]


def test_a_kubernetes_secret_reads_like_a_plain_folder(tmp_path):
    (tmp_path / "..2026_01_01").mkdir()
    save(tmp_path / "..2026_01_01" / "id.json", ARRAY, 0o440)
    (tmp_path / "..data").symlink_to("..2026_01_01")
    (tmp_path / "id.json").symlink_to("..data/id.json")
    wallets = read_wallets(tmp_path)
    assert (wallets.keypairs, wallets.warnings) == ([KEY], [])


def test_a_damaged_key_in_a_folder_is_not_taken_for_a_stray(tmp_path):
    save(tmp_path / "a.json", ARRAY)
    save(tmp_path / "b.json", ARRAY[:99])
    with pytest.raises(WalletError, match=r"b\.json"):
        load_wallets(tmp_path)


def test_a_folder_holds_from_one_wallet_to_the_limit(tmp_path):
    with pytest.raises(WalletError, match="holds no key file"):
        load_wallets(tmp_path)
    for number in range(MAX_WALLETS):
        save(tmp_path / f"{number}.key", str(key(number)))
    assert len(load_wallets(tmp_path)) == MAX_WALLETS
    save(tmp_path / "more.key", str(key(200)))
    with pytest.raises(WalletError, match="more than 64"):
        load_wallets(tmp_path)


@pytest.mark.parametrize(
    ("mode", "warned"), [(0o600, False), (0o440, False), (0o640, True), (0o644, True)]
)
def test_a_key_that_others_can_read_is_warned_of(tmp_path, mode, warned):
    warnings = read_wallets(save(tmp_path / "key", ARRAY, mode)).warnings
    assert any("chmod 600" in warning for warning in warnings) == warned
