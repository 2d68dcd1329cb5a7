"""`cranker check`: a line for each part of the set-up."""

import shutil
import sys
import textwrap
from collections import Counter
from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING
from cranker.inspection.findings import Grade, Topic

_COLOURS = {Grade.PASS: "green", Grade.WARN: "yellow", Grade.SKIP: "blue", Grade.FAIL: "red"}
_SUBJECT_WIDTH = 10
_DEEPEST_INDENT = 34


def check(
    notify: Annotated[
        bool, typer.Option("--notify", help="Also send a test notice, and a heartbeat.")
    ] = False,
) -> None:
    """Test the settings, endpoints, wallets and program.

    Spends nothing, and works beside a running daemon. On a live run it rehearses the next turn
    and has the node simulate it. Exits with 1 if anything fails, and with 2 if a setting does.

    \b
    Examples:
      cranker check
      cranker check && cranker run
    """
    import uvloop

    from cranker.inspection.checkup import check_all
    from cranker.inspection.notices import check_notices
    from cranker.inspection.settings import check_settings
    from cranker.settings import review_environment
    from cranker.telemetry.logs import configure_logs

    configure_logs("critical")  # the findings say all that the parts would log
    grades: Counter[Grade] = Counter()

    def tell(topic: Topic) -> None:
        grades.update(finding.grade for finding in topic.findings)
        _print(topic)

    review = review_environment()
    topic, wallets = check_settings(review)
    tell(topic)
    if review.settings is None or grades[Grade.FAIL]:
        typer.echo("Correct the settings; nothing else was tested.")
        raise typer.Exit(BAD_SETTING)
    if notify or review.settings.notify:
        tell(uvloop.run(check_notices(review.settings, sending=notify)))
    uvloop.run(check_all(review.settings, wallets, tell))
    typer.echo(", ".join(f"{grades[grade]} {grade.lower()}" for grade in Grade if grades[grade]))
    raise typer.Exit(1 if grades[Grade.FAIL] else 0)


def _print(topic: Topic) -> None:
    from cranker.chain.keys.secrets import scrub
    from cranker.telemetry.text import inert

    typer.secho(inert(scrub(topic.title)), bold=True)
    subjects = [inert(scrub(finding.subject)) for finding in topic.findings]
    width = max(_SUBJECT_WIDTH, *map(len, subjects))
    for subject, finding in zip(subjects, topic.findings, strict=True):
        line = f"  {finding.grade}  {subject:{width}}  {inert(scrub(finding.detail))}"
        if sys.stdout.isatty():  # elsewhere one finding stays one line, for grep
            indent = width + 10
            line = textwrap.fill(
                line,
                shutil.get_terminal_size().columns,
                subsequent_indent=" " * (indent if indent <= _DEEPEST_INDENT else 8),
                break_long_words=False,
                break_on_hyphens=False,
            )
        grade = typer.style(finding.grade, fg=_COLOURS[finding.grade])
        typer.echo(line.replace(finding.grade, grade, 1))
    typer.echo()
