"""An install from a wheel or a git URL does not read the lock file."""

import tomllib
from importlib.metadata import version

from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.tools import ROOT


def test_aioquic_is_held_to_the_minor_release_whose_private_parts_were_tested():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [allowed] = [each.specifier for each in map(Requirement, listed) if each.name == "aioquic"]
    tested = Version(version("aioquic"))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
    assert f"{tested.major}.{tested.minor - 1}" not in allowed
