import re
from pathlib import Path

from cranker import curta

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text()


def test_the_example_prints_what_the_page_says(capsys):
    code, output = re.findall(r"```(?:python|text)\n(.*?)```", PAGE, re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == output


def test_the_page_names_every_function():
    assert [name for name in curta.__all__ if name.islower() and f"`{name}" not in PAGE] == []
