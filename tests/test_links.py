"""Every link in the manual, and every page that another file names, leads somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
FOLDERS = ("benchmarks", "cranker", "deploy", "grafana", "tests")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken(links):
    """Each link is where it was found, the file that it names, and an anchor or nothing."""
    assert links
    return [
        f"{source.relative_to(ROOT)}: {target.name}#{anchor}"
        for source, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_the_links_between_pages():
    links = [
        (page, page.parent / (path or page.name), anchor)
        for page in PAGES
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    ]
    assert broken(links) == []


def test_the_pages_that_code_and_alerts_name():
    files = [*ROOT.iterdir(), *(file for name in FOLDERS for file in (ROOT / name).rglob("*"))]
    links = [
        (file, ROOT / path.decode(), anchor.decode())
        for file in files
        if file.is_file() and file.suffix != ".pyc" and "secrets" not in file.parts
        for path, anchor in re.findall(rb"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_bytes())
    ]
    assert broken(links) == []
