from pathlib import Path

import pytest

from tests.support.validator import Validator
from tests.support.validator_process import BINARY, NO_BINARY


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.skipif(BINARY is None, reason=NO_BINARY))
            item.add_marker(pytest.mark.xdist_group("validator"))


@pytest.fixture
async def validator():
    async with Validator(["quick", "stories260K", "stories15M", "sections40"]) as net:
        yield net
