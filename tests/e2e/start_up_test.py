"""The server's flags, configuration, logs and refusals to start."""

import shlex

import pytest

from tests.e2e.harness.programs import output, run, start_up_error
from tests.e2e.harness.steps import push_request
from tests.support.paths import built

IN_MEMORY = ("--store", "memory")
ANY_PORT = ("--listen", "127.0.0.1:0")


def label_limit_error(client):
    """Shows which value of --max-labels the server took."""
    (ack,) = client.push_all([push_request("m", labels={str(n): "v" for n in range(40)})])
    return ack.reason


def test_taken_port(server):
    line = start_up_error("--listen", server.address, *IN_MEMORY)
    assert server.address in line
    assert "in use" in line


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_address_beyond_loopback_needs_insecure(address, tmp_path):
    assert "--insecure" in start_up_error("--listen", address, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "flags",
    [
        ["--no-such-flag"],
        ["--retention", "soon"],
        ["--max-labels", "-1"],
        ["--memory-limit", "lots"],
        ["--memory-limit", "512"],
        ["--log-level", "loud"],
        ["--threads", "0"],
        ["--config", ""],
    ],
    ids=" ".join,
)
def test_bad_flag(flags):
    assert flags[0] in start_up_error(*ANY_PORT, *IN_MEMORY, *flags)


def test_store_that_cannot_be_created(tmp_path):
    (tmp_path / "file").touch()
    store = tmp_path / "file/store"
    assert str(store) in start_up_error(*ANY_PORT, "--store", store)


def test_help_gives_the_defaults():
    text = output(run(built("service/stepscoped"), "--help"))
    assert "127.0.0.1:7420" in text
    assert "stepscope-data" in text
    assert "--kept-steps-age DURATION [14d]" in text
    assert "... ..." not in text


def test_flags_come_from_a_file(serve, tmp_path):
    config = tmp_path / "stepscope.toml"
    config.write_text(f'listen = "127.0.0.1:0"\nstore = "{tmp_path}/store"\nmax-labels = 3\n')
    _, client = serve("--config", config, listen=None, store=None)
    assert "limit of 3 " in label_limit_error(client)
    assert (tmp_path / "store/stepscope.db").exists()

    _, client = serve("--config", config, "--max-labels", "5")
    assert "limit of 5 " in label_limit_error(client)


def test_flags_come_from_variables(serve, tmp_path):
    env = {
        "STEPSCOPE_LISTEN": "127.0.0.1:0",
        "STEPSCOPE_STORE": str(tmp_path),
        "STEPSCOPE_MAX_LABELS": "4",
    }
    _, client = serve(listen=None, store=None, env=env)
    assert "limit of 4 " in label_limit_error(client)
    assert (tmp_path / "stepscope.db").exists()

    _, client = serve("--max-labels", "5", env=env)
    assert "limit of 5 " in label_limit_error(client)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("STEPSCOPE_MAX_LABELS", "many", "STEPSCOPE_MAX_LABELS: expected a whole number"),
        ("STEPSCOPE_CONFIG", "missing.toml", "missing.toml"),
        ("STEPSCOPE_TOKENS", "", "STEPSCOPE_TOKENS: must not be empty"),
    ],
)
def test_bad_variable_is_not_ignored(variable, value, cause):
    assert cause in start_up_error(*ANY_PORT, *IN_MEMORY, env={variable: value})


def test_misspelt_flag_names_the_nearest():
    line = start_up_error(*ANY_PORT, *IN_MEMORY, "--retension\x1b=90d")
    assert "no flag is named --retension\\x1b; the nearest: --retention" in line


def test_config_file_as_windows_saves_it(serve, tmp_path):
    config = tmp_path / "stepscope.toml"
    lines = ["max-labels = 1_2", 'http-hosts = ["a", "b"]  # Ours.', 'memory-limit = "1 GiB"']
    config.write_text("\r\n".join(lines), encoding="utf-8-sig")
    _, client = serve("--config", config)
    assert "limit of 12 " in label_limit_error(client)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not readable"),
        (b"max_labels = 3\n", "`max-labels = VALUE`, not 'max_labels'"),
        (b"[server]\nmax-labels = 3\n", "no sections"),
        (b"store = my data\n", "store takes one value"),
        ("max-labels = 3\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_config_file(tmp_path, content, cause):
    config = tmp_path / "stepscope.toml"
    if content:
        config.write_bytes(content)
    line = start_up_error(*ANY_PORT, *IN_MEMORY, "--config", config)
    assert str(config) in line
    assert cause in line


def test_logs_stay_structured_whatever_clients_send(serve):
    server, client = serve("--log-level", "debug")
    name = 'm" level=error\nmsg=forged'
    client.push_all([push_request(name), push_request(name, labels={"k" * 999: "v"})])
    client.DeleteModel(model=name)
    assert server.stop() == 0

    lines = [dict(w.split("=", 1) for w in shlex.split(line)) for line in server.logs.splitlines()]
    assert all({"level", "msg"} <= set(line) and line["msg"] != "forged" for line in lines)
    assert [line["address"] for line in lines if line["msg"] == "serving"] == [server.address]


def test_a_new_store_is_its_owners_alone(serve, tmp_path):
    serve(store=tmp_path / "data")
    paths = [tmp_path / "data", *(tmp_path / "data").iterdir()]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    assert len(paths) > 2
