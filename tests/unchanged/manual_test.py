"""The first path of README.md and docs/profile-a-job.md. Its figures differ from run to run."""

import re

import pytest

import stepscope
from tests.support import manual
from tests.support.paths import ROOT
from tests.support.server import Server

HERE = "tests/unchanged/manual_test.py"
PAGES = ["README.md", "docs/profile-a-job.md"]
TRAINING = """
import torch
loader, train = [torch.ones(4)] * 3, torch.sum
"""


def blocks(language):
    every = (block for page in PAGES for block in manual.blocks((ROOT / page).read_text()))
    return [block for block in every if (block.tested_by, block.language) == (HERE, language)]


def without_figures(text):
    return re.sub(r"-[0-9a-f]{4}\b|\d[\d.,]*( (us|ms|s)\b)?", "N", text)


@pytest.mark.tried_twice
def test_the_first_command(folder):
    (folder.path / "examples").symlink_to(ROOT / "examples")
    examples = [example for block in blocks("console") for example in block.examples()]
    [command] = {example.command for example in examples}
    printed = folder.finish(folder.start("sh", "-c", f"{command} 2>&1", PYTHONUNBUFFERED="1"))
    for example in examples:
        shown = manual.Example(command, without_figures(example.shown))
        assert shown.shows(without_figures(printed.output)), printed.output


@pytest.mark.parametrize("code", sorted({block.text for block in blocks("python")}))
def test_the_three_lines(folder, code):
    with Server(program="stepscoped", listen=None), stepscope.Client() as client:
        assert folder.finish(folder.start("python", "-c", TRAINING + code)).status == 0
        assert client.summary("mine").timed_steps == 3
