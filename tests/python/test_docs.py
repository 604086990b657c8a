"""Holds the README and docs/ to their size, and to what they link to and name."""

import re
import runpy

import pytest
from server import PROGRAM
from tiny import ROOT

DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
GUIDES = sorted(DOCS.glob("guides/*.md"))
PAGES = [*MANUAL, *GUIDES, *sorted(DOCS.glob("reference/*.md")), ROOT / "CHANGELOG.md"]


def name(page):
    return str(page.relative_to(ROOT))


def words(page):
    """As `wc -w` counts them."""
    return len(page.read_text().split())


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the repository: its file, and its anchor or an empty text."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def test_the_manual_is_short():
    assert sum(map(words, MANUAL)) < 28_000


def test_a_guide_takes_about_700_words():
    assert {name(page): words(page) for page in GUIDES if not 500 <= words(page) <= 900} == {}


def test_no_line_is_over_400_characters():
    lines = [(page, *line) for page in PAGES for line in enumerate(page.read_text().splitlines(), 1)]
    assert [f"{name(page)}:{number}" for page, number, line in lines if len(line) > 400] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{name(page)} to {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_is_linked_from_another():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert [name(page) for page in PAGES if page.resolve() not in linked and page.name != "README.md"] == []


@pytest.mark.parametrize("page", [*MANUAL, *GUIDES], ids=name)
def test_a_key_that_a_page_sets_exists(page):
    keys = set(re.findall(r"^\| `(\w+\.\w+)`", (DOCS / "reference" / "keys.md").read_text(), re.MULTILINE))
    sections = "|".join({key.split(".")[0] for key in keys})
    assert set(re.findall(rf"(?<![\w.])((?:{sections})\.\w+)[\w.]*=", page.read_text())) - keys == set()


def test_the_tables_of_keys_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "key_tables.py"))["pages"](PROGRAM)
    stale = [name(path) for path, content in pages.items() if path.read_text() != content]
    assert stale == [], "Run: python3 scripts/key_tables.py build/burnish"
