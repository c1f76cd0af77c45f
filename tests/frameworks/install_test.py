"""The package installs with pip alone, and works from there."""

import re
import shutil
import sys

import pytest

from tests.support.paths import ROOT

JOB = """
import importlib.resources, sys, stepscope
assert "_stepscope_boot" not in sys.modules
assert stepscope.__file__.startswith(sys.prefix)
assert importlib.resources.files("stepscope").joinpath("py.typed").is_file()
pusher = stepscope.Pusher(sys.argv[1])
pusher.push_timing(0, 0.25)
assert pusher.flush(60)
print(stepscope.Client().summary(sys.argv[1]).step_time.avg_us)
"""


def files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if not re.search(r"__pycache__|\.egg-info/", str(path))}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install(run, tmp_path, source):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "client/python", repository / "client/python")
    sources = repository / "client/python/src"
    (sources / "stepscope/deeper").mkdir()
    for name in ("__init__.py", "table.bin"):
        (sources / "stepscope/deeper" / name).touch()
    expected = files(sources)
    if source == "wheel":
        pip = (sys.executable, "-m", "pip")
        run(*pip, "wheel", "--no-deps", "-w", tmp_path, repository / "client/python")
        [requirement] = tmp_path.glob("stepscope-*-py3-none-any.whl")
    else:
        git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid")
        run(*git, "init")
        run(*git, "add", ".")
        run(*git, "commit", "--no-gpg-sign", "-m", "Test")
        requirement = f"git+file://{repository}#subdirectory=client/python"

    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", requirement, PYTHONPATH="")
    assert float(run(python, "-c", JOB, source, PYTHONPATH="")) == 250_000
    [site] = tmp_path.glob("venv/lib/python*/site-packages")
    assert files(site) >= expected
    assert not (tmp_path / "venv/bin/stepscoped").exists()
