"""Config files as they come from web pages and word processors."""

import subprocess

import pytest

from tests.support.paths import built


@pytest.mark.parametrize(
    "line",
    [
        'store =\u00a0"{}"',
        "store =\u00a0{}",
        "\u00a0store\u202f=\u3000'{}'\u00a0# It's\u00a0ours.",
        'store = \u200b"{}"\u200e',
    ],
)
def test_odd_spaces_are_spaces(serve, tmp_path, line):
    config = tmp_path / "stepscope.toml"
    config.write_text(line.format(tmp_path / "data") + "\n", encoding="utf-8")
    serve("--config", config, store=None, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "stepscope.toml"]


def test_odd_spaces_in_quotes_are_meant(serve, tmp_path):
    config = tmp_path / "stepscope.toml"
    config.write_text('store = "our\u00a0data"\n', encoding="utf-8")
    serve("--config", config, store=None, cwd=tmp_path)
    assert (tmp_path / "our\u00a0data/stepscope.db").exists()


def test_curly_quotes_are_refused(tmp_path):
    config = tmp_path / "stepscope.toml"
    config.write_text("store = \u201cdata\u201d\n", encoding="utf-8")
    command = [built("service/stepscoped"), "--config", config]
    command += ["--listen", "127.0.0.1:0", "--http-listen", "off"]
    result = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=20, check=False
    )
    assert result.returncode == 2
    assert "the value of store is in curly quotes" in result.stderr
    assert list(tmp_path.iterdir()) == [config]
