"""Links and paths in the manual lead somewhere, and its tables are whole."""

import re

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_target(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_table_has_a_heading_and_rows_of_its_width(page):
    for table in re.findall(r"(?m)(?:^\|.*\n)+", page.read_text("utf-8")):
        rows = table.splitlines()
        assert len(rows) > 2 and re.fullmatch(r"[|: -]+", rows[1]), rows[0]
        assert [row for row in rows if row.replace("\\|", "").count("|") != rows[1].count("|")] == []


def test_the_architecture_names_only_files_that_exist():
    sources = [path.as_posix() for top in ("client", "remote_agent", "infra") for path in (ROOT / top).rglob("*.py")]
    named = re.findall(r"`([a-z_/]+\.py)`", (ROOT / "docs/architecture.md").read_text("utf-8"))
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in sources)] == []
