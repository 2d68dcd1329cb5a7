import pytest

from cranker.localnet.standin.build import build
from cranker.localnet.standin.linker import murmur3
from cranker.localnet.standin.program import VERSIONS, program_accounts, program_elf


@pytest.mark.parametrize("version", VERSIONS)
def test_the_shipped_program_is_what_the_source_builds(version):
    assert build(version) == program_elf(version)


@pytest.mark.parametrize(
    ("name", "number"),
    [(b"abort", 0xB6FC1A11), (b"sol_log_", 0x207559BD), (b"sol_sha256", 0x11F49D86)],
)
def test_syscalls_get_the_runtimes_numbers(name, number):
    assert murmur3(name) == number


def test_every_version_fits_the_same_program_data_account():
    first, second = (next(iter(program_accounts(version).values())).data for version in VERSIONS)
    assert len(first) == len(second)
    assert first != second
