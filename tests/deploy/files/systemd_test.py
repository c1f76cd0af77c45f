"""The archive's systemd folder."""

import configparser
import os
import re
import shlex
import shutil
import signal

import pytest

from tests.deploy.files.sandbox import CLEAN_ENV, DEVICE_TIMES_US, Container, output, run
from tests.support.process import Process, wait_until

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd here")


@pytest.fixture
def unit(package):
    return package.folder / "systemd/stepscoped.service"


@pytest.fixture
def service(unit):
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    parser.read(unit)
    return parser["Service"]


@pytest.fixture
def config(package, folder, certificate):
    config = folder("etc")
    shutil.copy(package.folder / "systemd/stepscoped.toml", config)
    return shutil.copytree(certificate, config, dirs_exist_ok=True)


@pytest.fixture
def server(package, service, config, folder):
    return Container(
        shlex.split(service["ExecStart"]),
        env={},
        user="999:999",
        ports=[7420, 7421],
        readable={"/opt/stepscope": package.folder, "/etc/stepscope": config},
        writable={f"/var/lib/{service['StateDirectory']}": folder("state")},
        temporary=["/tmp"],
    )


@needs_systemd
def test_systemd_finds_no_fault(package, unit):
    installed = ["bwrap", "--dev-bind", "/", "/", "--bind", package.folder.parent, "/opt"]
    result = run(*installed, "systemd-analyze", "verify", "--recursive-errors=no", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@needs_systemd
def test_systemd_rates_the_exposure_below_2_of_10(unit):
    output("systemd-analyze", "security", "--offline=true", "--threshold=19", unit)


@needs_systemd
def test_sysusers_makes_the_units_user(package, service, folder):
    root = folder("root")
    (root / "etc").mkdir()
    output("systemd-sysusers", f"--root={root}", package.folder / "systemd/stepscope.sysusers")
    assert (root / "etc/passwd").read_text().startswith(f"{service['User']}:")
    assert (root / "etc/group").read_text().startswith(f"{service['Group']}:")


def test_serves_reloads_and_stops(package, service, config, server, start, trust):
    first = package.token(config / "tokens", "first")
    start(server)
    package.push(first, trust)
    assert not package.knows(first)

    (config / "tokens").unlink()
    second = package.token(config / "tokens", "second")
    assert service["ExecReload"] == "/bin/kill -HUP $MAINPID"
    server.send_signal(signal.SIGHUP)
    wait_until(lambda: package.knows(second, trust), "the reload")
    assert not package.knows(first, trust)
    assert package.device_times_us(second, trust) == DEVICE_TIMES_US
    assert server.stop() == 0


def test_the_settings_in_comments_work(package, config, server, start, trust):
    file = config / "stepscoped.toml"
    file.write_text(re.sub(r"^# (\S+ = )", r"\1", file.read_text(), flags=re.MULTILINE))
    token = package.token(config / "tokens")
    start(server)
    assert package.knows(token, trust)


def test_a_bad_setting_is_not_restarted(service, config, server, start):
    with (config / "stepscoped.toml").open("a") as file:
        file.write("no-such-flag = 1\n")
    with pytest.raises(RuntimeError, match=f"exited with {service['RestartPreventExitStatus']}:"):
        start(server)


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    lines = output("systemd-analyze", "syscall-filter", name).splitlines()[1:]
    members = [line.strip() for line in lines if line.strip() and "#" not in line]
    return set().union(*map(system_calls, members))


@needs_systemd
def test_the_filters_allow_all_that_the_server_does(
    package, unit, service, config, server, start, trust, tmp_path
):
    allowed = set()
    for rule in re.findall(r"^SystemCallFilter=(.*)", unit.read_text(), re.MULTILINE):
        allowed = allowed - system_calls(rule[1:]) if rule[0] == "~" else system_calls(rule)

    token = package.token(config / "tokens")
    trace = tmp_path / "trace"
    traced = start(Process(["strace", "-f", "-o", trace, *server.command], CLEAN_ENV))
    wait_until(server.ready, "the server")
    package.push(token, trust)
    package.device_times_us(token, trust)
    backup = tmp_path / "backup.db"
    output(package.stepscope, "backup", backup, trust, env={"STEPSCOPE_TOKEN": token})
    os.kill(int(re.search(r'(\d+) +execve\("/opt/', trace.read_text())[1]), signal.SIGTERM)
    assert traced.wait() == 0

    calls = trace.read_text().partition('execve("/opt/')[2]
    used = set(re.findall(r"^\d+ +(\w+)\(", calls, re.MULTILINE))
    assert "bind" in used
    assert used - allowed == set()
    families = set(re.findall(r" socket\((\w+)", calls))
    assert families <= set(service["RestrictAddressFamilies"].split())
    # MemoryDenyWriteExecute.
    assert not re.search(r"PROT_WRITE\|PROT_EXEC|mprotect\(.*PROT_EXEC", calls)
