"""Runs the commands of docs/grpcurl.md, in order, and looks for the output that it shows."""

import os
import re
import subprocess

import pytest

from tests.support.paths import ROOT, built
from tests.support.server import Server

PAGE = (ROOT / "docs/grpcurl.md").read_text()
# Each has a command, and the parts of its output.
RECIPES = [
    paragraph
    for block in re.findall(r"^```sh\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
    for paragraph in block.split("\n\n")
]
FAILURE = re.compile(r"^#> (Code: \w+|Unauthenticated)$", re.MULTILINE)


@pytest.fixture
def follow(tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")

    def follow(recipe, **variables):
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", recipe],
            cwd=tmp_path,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
        )
        report = f"{recipe}\n{result.stdout[:4000]}"
        assert (result.returncode != 0) == bool(FAILURE.search(recipe)), report
        # 300 must not pass for 3000.
        parts = [re.escape(part) + r"(?![\d.])" for part in re.findall(r"^#> (.*)", recipe, re.M)]
        assert re.search(".*?".join(parts), result.stdout, re.DOTALL), report

    return follow


def test_on_an_open_server(follow, tmp_path):
    recipes = [recipe for recipe in RECIPES if "-plaintext" in recipe]
    assert len(recipes) > 20
    with Server(store=tmp_path / "store") as server:
        for recipe in recipes:
            follow(recipe, server=server.address)


def test_with_tokens_and_tls(follow, tmp_path):
    recipes = [recipe for recipe in RECIPES if "-plaintext" not in recipe]
    assert recipes
    request = "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=test -keyout key -out ca.crt"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=tmp_path, check=True)
    make_token = ["token", "reader", "--scope=read", "--model=*", "--tokens=tokens"]
    token = subprocess.check_output(
        [built("client/cli/stepscope"), *make_token], cwd=tmp_path, text=True
    )
    with Server("--tokens=tokens", "--tls-cert=ca.crt", "--tls-key=key", cwd=tmp_path) as server:
        for recipe in recipes:
            follow(recipe, server=server.address, STEPSCOPE_TOKEN=token.strip())
