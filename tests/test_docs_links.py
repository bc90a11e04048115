"""Every relative link, anchor and repository path in the README and the docs exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
# A capital letter marks a placeholder, as in tests/fixtures/release-X.Y.
REPOSITORY_PATH = re.compile(r"(?<![\w/.-])(?:src/gapless|tests)/[\w./-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link of a page, as the file that it names and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def broken_links(page):
    return [
        (target.name, anchor)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def missing_paths(page):
    paths = [path.rstrip(".") for path in REPOSITORY_PATH.findall(page.read_text("utf-8"))]
    return [path for path in paths if path.islower() and not (ROOT / path).exists()]


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


@each_page
def test_every_source_and_test_path_exists(page):
    assert missing_paths(page) == []


def test_the_readme_links_to_every_page():
    readme, *docs = PAGES
    assert set(docs) - {target for target, _ in links(readme)} == set()


def test_a_broken_link_anchor_or_path_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `[logs.NAME]` and more\n"
        "```\n# comment\n```\n"
        "[a](#logsname-and-more) [b](page.md#comment) [c](gone.md) [d](https://example.com)\n"
        "`src/gapless/errors.py`, `src/gapless/gone.py`, `tests/release-X.Y` and tests/gone.\n"
    )
    assert broken_links(page) == [("page.md", "comment"), ("gone.md", "")]
    assert missing_paths(page) == ["src/gapless/gone.py", "tests/gone"]
