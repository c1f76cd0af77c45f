"""Whatever a page links to, and every page that the code names, must exist."""

import functools
import os
import re
from pathlib import Path

from tests.support import manual
from tests.support.paths import ROOT

# Bazel's runfiles hold only declared files, and link to the checkout, which holds them all.
CHECKOUT = (ROOT / "README.md").resolve().parent
NOT_SOURCE = re.compile(r"\.(?!ci$).*|bazel-.*|node_modules|test-results|stepscope-data|build")
FENCED = re.compile(r"^ *```.*?^ *```$", re.M | re.S)


@functools.cache
def sources():
    """The text of every file, by its path in the checkout."""
    found = {}
    for folder, folders, names in os.walk(CHECKOUT):
        folders[:] = [name for name in folders if not NOT_SOURCE.fullmatch(name)]
        for path in (Path(folder, name) for name in names if not name.endswith(".gz")):
            if path.is_file():
                found[path.relative_to(CHECKOUT)] = path.read_text(errors="replace")
    return found


def anchors(page):
    """Those that GitHub makes of its headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def exists(folder, link):
    name, _, anchor = link.partition("#")
    path = folder / name
    return path.exists() and (not anchor or anchor in anchors(path))


def test_links_between_pages_resolve():
    links = [
        (path, link if link[0] != "#" else path.name + link)
        for path, text in sources().items()
        if path.suffix == ".md"
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", text))
    ]
    assert len(links) > 100
    broken = [f"{path}: {link}" for path, link in links if not exists(CHECKOUT / path.parent, link)]
    assert not broken, "\n".join(broken)


def test_the_pages_that_the_code_names_exist():
    broken = [
        f"{path}: {link}"
        for path, text in sources().items()
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", text)
        if not exists(CHECKOUT, link)
    ]
    assert not broken, "\n".join(broken)


def test_an_example_that_is_left_to_another_test_is_known_there():
    unknown = [
        f"{block.tested_by} does not name {page}"
        for page in manual.PAGES
        for block in manual.blocks(sources().get(Path(page), ""))
        if block.tested_by and page not in sources().get(Path(block.tested_by), "")
    ]
    assert not unknown, "\n".join(unknown)
