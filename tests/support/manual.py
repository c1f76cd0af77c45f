"""Reads the examples in the README and the task pages, and holds output against them.

In those pages, every fenced block is one of these:

- `console`: commands after `$ `, each followed by what it prints. A command that may fail is
  followed by `$ echo $?`. In the output, `...` stands for any text or any lines. Times of day and
  ages may differ, and so may the spaces between words, so a long line can be wrapped.
- `sh`: commands whose output is not shown. They must all succeed.
- `json`, `toml`, `yaml` or `text`: data, which is not run.
- Anything, below a line `<!-- tested by PATH -->`. That file answers for the block, and must name
  the page. It is for what needs pip, a framework, Bazel or root.

//tests/e2e:manual_test runs the first two kinds, and fails on a block that is none of the four.
"""

import dataclasses
import re

from tests.support.paths import ROOT

PAGES = [
    "README.md",
    "docs/profile-a-job.md",
    "docs/find-what-is-slow.md",
    "docs/find-the-rank.md",
    "docs/gate-a-pull-request.md",
    "docs/run-it-for-a-team.md",
]
DATA_LANGUAGES = {"json", "toml", "yaml", "text"}

_BLOCK = re.compile(r"^(?:<!-- tested by (\S+) -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.M | re.S)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.M)
_TIME = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?Z?|\b(\d+ ?(s|m|min|h|d) ?)+ago\b|\bnow\b"
)


@dataclasses.dataclass(frozen=True)
class Example:
    command: str
    shown: str | None  # None if the page does not show the output.

    def shows(self, printed: str) -> bool:
        if self.shown is None:
            return True
        pattern = ".*?".join(re.escape(part.strip()) for part in _words(self.shown).split("..."))
        return bool(re.fullmatch(pattern, _words(printed)))


@dataclasses.dataclass(frozen=True)
class Block:
    language: str
    text: str
    tested_by: str | None

    def examples(self) -> list[Example]:
        if self.language == "sh":
            lines = re.findall(r"^((?:.*\\\n)*.+)$", self.text, re.M)
            return [Example(line, None) for line in lines]
        before, *parts = _COMMAND.split(self.text)
        if self.language != "console" or before:
            raise ValueError(f"nothing tests this block; see {__name__}:\n{self.text}")
        return [Example(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]


def blocks(markdown: str) -> list[Block]:
    return [
        Block(language, re.sub(f"^{indent}", "", text, flags=re.M), tested_by or None)
        for tested_by, indent, language, text in _BLOCK.findall(markdown)
    ]


def examples(page: str, tested_by: str | None = None) -> list[Example]:
    """The commands of a page that are left to the file `tested_by`, or else to no other."""
    return [
        example
        for block in blocks((ROOT / page).read_text())
        if block.tested_by == tested_by and block.language not in DATA_LANGUAGES
        for example in block.examples()
    ]


def _words(text: str) -> str:
    return " ".join(_TIME.sub("TIME", text).split())
