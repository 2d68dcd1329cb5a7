"""The page of metrics says what the code does."""

import re
from pathlib import Path

from cranker.model.reasons import Reason

PAGE = (Path(__file__).parents[2] / "docs/metrics.md").read_text()


def test_the_table_of_skip_reasons_holds_each_reason_once():
    table = PAGE.split("| Reason | Meaning | Cure |")[1].split("\n\n")[0]
    assert re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE) == list(Reason)
