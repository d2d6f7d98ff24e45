"""The manual's generated lists, links and man pages."""

import re
import shutil
import subprocess
import sys

import pytest
from manual_pages import BUILD, CHECKOUT, DOCS, MAN_PAGES, PAGES, name_of, prose_of


@pytest.fixture
def copy(tmp_path):
    for folder in ("completion", "docs", "include", "man"):
        shutil.copytree(CHECKOUT / folder, tmp_path / folder)
    return tmp_path


def update(checkout):
    """As `make manual` does. Returns the files that it changed."""
    command = [sys.executable, "-B", CHECKOUT / "tools/manual/update.py", BUILD / "ringfeed"]
    output = subprocess.run([*command, checkout], check=True, stdout=subprocess.PIPE, text=True)
    return output.stdout.split()[1::2]


def test_nothing_generated_is_stale(copy):
    assert update(copy) == [], "run `make manual`, and commit what it changes"


def test_a_stale_list_is_noticed_and_mended(copy):
    names = ["man/rf_options_init.3", "docs/options.md", "man/ringfeed.1"]
    names.append("completion/ringfeed.bash")
    update(copy)
    fresh = {name: (copy / name).read_text() for name in names}
    for name, text in fresh.items():
        (copy / name).write_text(text.replace("ragged", "jagged"))
    assert update(copy) == names
    assert {name: (copy / name).read_text() for name in names} == fresh


def test_every_option_in_the_table_is_listed():
    table = re.findall(
        r"\{ (?:MEMBER|NAMED)\((\w+),", (CHECKOUT / "src/base/options.c").read_text()
    )
    lists = (CHECKOUT / "docs/options.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \|[^|]*\|[^|]*\|[^|]*\|$", lists, re.M)
    assert table and listed == table


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_in(page):
    """Each local link's file and anchor."""
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{name_of(page)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links_in(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert set(others) - {path for path, _ in links_in(readme)} == set()


def test_the_home_page_links_to_every_recipe():
    recipes = {page for page in DOCS if page.parent.name == "recipes"}
    assert recipes and recipes <= {path for path, _ in links_in(CHECKOUT / "docs/index.md")}


def test_the_site_lists_every_page_once():
    listed = re.findall(r" (\S+\.md)$", (CHECKOUT / "mkdocs.yml").read_text(), re.M)
    pages = [it for it in listed if not it.startswith("repository/")]
    assert sorted(pages) == sorted(map(name_of, DOCS))


@pytest.mark.parametrize("page", MAN_PAGES, ids=lambda page: page.name)
def test_a_man_page_renders_cleanly_in_80_columns(page):
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=78n", page]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert [line for line in result.stdout.splitlines() if len(line) > 80] == []
    for name, section in re.findall(r"^\.BR (\w+) \((\d)\)", page.read_text(), re.M):
        assert page.with_name(f"{name}.{section}") in MAN_PAGES
