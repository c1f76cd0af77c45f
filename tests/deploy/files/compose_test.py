"""deploy/compose. One replica runs, since the containers share a network here. Grafana does not."""

import json
import shutil
import socketserver
import struct
import sys
import threading
from pathlib import Path

import pytest

from tests.deploy.files.sandbox import (
    CLEAN_ENV,
    DEVICE_TIMES_US,
    Container,
    get,
    output,
    recipe,
    run,
)
from tests.support.paths import ROOT
from tests.support.process import wait_until

DOCKER_NAME_SERVER = "127.0.0.11"


@pytest.fixture
def project(tmp_path):
    """A copy of the folder, without any secrets of the user's."""
    ignore = shutil.ignore_patterns(".env", "secrets")
    return shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=ignore) / "compose"


@pytest.fixture
def make_secrets(project, package):
    path = f"{package.folder / 'bin'}:{CLEAN_ENV['PATH']}"
    return lambda: run(project / "make-secrets", env={"PATH": path})


@pytest.fixture(params=[False, True], ids=["loopback", "open"])
def is_open(request):
    return request.param


@pytest.fixture
def stack(project, make_secrets, package, certificate, is_open):
    assert make_secrets().returncode == 0
    if is_open:
        shutil.copytree(certificate, project, dirs_exist_ok=True)
        *_, add_certificate, set_address, _up, _models = recipe("Compose")
        package.shell(f"{add_certificate} && {set_address}", project)
    result = run("docker-compose", "config", "--format=json", cwd=project)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


@pytest.fixture
def name_server(stack):
    """Gives 127.0.0.1 for the name of each service, where Docker's would."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, socket = self.request
            name = query[12 : query.index(0, 12) + 1]
            question = query[12 : 12 + len(name) + 4]
            known = name[1:-1].decode() in stack["services"]
            answered = known and question.endswith(b"\0\1\0\1")
            header = struct.pack("!5H", 0x8180 if known else 0x8183, 1, answered, 0, 0)
            address = struct.pack("!3HIH4B", 0xC00C, 1, 1, 60, 4, 127, 0, 0, 1)
            socket.sendto(query[:2] + header + question + address * answered, self.client_address)

    with socketserver.UDPServer((DOCKER_NAME_SERVER, 53), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield
        server.shutdown()


def bound(stack, service):
    """The host's files that a service mounts, by their paths inside."""
    volumes = [volume for volume in service.get("volumes", []) if volume["type"] == "bind"]
    return {volume["target"]: volume["source"] for volume in volumes} | {
        secret["target"]: stack["secrets"][secret["source"]]["file"]
        for secret in service.get("secrets", [])
    }


def test_says_to_make_the_secrets_first(project):
    result = run("docker-compose", "config", cwd=project)
    assert result.returncode != 0
    assert "run make-secrets first" in result.stderr


def test_makes_the_secrets_once_and_keeps_them_private(project, make_secrets):
    assert make_secrets().returncode == 0
    passwords = (project / ".env").read_text()
    assert "exists" in make_secrets().stderr
    assert (project / ".env").read_text() == passwords
    assert [(project / name).stat().st_mode & 0o077 for name in (".env", "secrets")] == [0, 0]


def test_every_service_is_confined_and_can_read_its_mounts(stack, is_open):
    assert len(stack["services"]) == 5
    grafana = stack["services"]["grafana"]["environment"]
    assert grafana["GF_SERVER_PROTOCOL"] == ("https" if is_open else "http")
    for name, service in stack["services"].items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"], name
        assert service["deploy"]["resources"]["limits"]["memory"], name
        address = "0.0.0.0" if is_open and name in ("balancer", "grafana") else "127.0.0.1"
        assert {port["host_ip"] for port in service.get("ports", [])} <= {address}, name
        for source in map(Path, bound(stack, service).values()):
            assert source.exists()
            if "secrets" in source.parts[-3:]:
                assert all(path.stat().st_mode & 0o004 for path in [source, *source.glob("*")])


@pytest.mark.usefixtures("name_server")
def test_a_step_goes_through_the_balancer_to_postgres_and_prometheus(
    project, stack, image, package, database, start, folder, is_open, trust
):
    services = stack["services"]
    resolver = folder("etc") / "resolv.conf"
    resolver.write_text(f"nameserver {DOCKER_NAME_SERVER}\n")

    def options(service):
        volumes = [volume for volume in service["volumes"] if volume["type"] == "volume"]
        return {
            "env": service.get("environment", {}),
            "readable": {"/etc/resolv.conf": resolver, **bound(stack, service)},
            "writable": {volume["target"]: folder(volume["source"]) for volume in volumes},
            "temporary": service["tmpfs"],
        }

    def third_party(service, program, *arguments):
        """conda-forge's build stands in for the image."""
        settings = options(service)
        cache = Path(sys.prefix).parent
        settings["readable"][cache] = cache
        ports = [port["target"] for port in service["ports"]]
        user = service.get("user", "65534:65534")
        return Container([shutil.which(program), *arguments], user=user, ports=ports, **settings)

    postgres = services["postgres"]["environment"]
    database(*(postgres[f"POSTGRES_{key}"] for key in ("DB", "USER", "PASSWORD")))
    output(*services["postgres"]["healthcheck"]["test"][1:])
    replica = start(image.container(**options(services["stepscoped"])))
    start(third_party(services["balancer"], *services["balancer"]["entrypoint"]))

    inside = {int(port["published"]): port["target"] for port in services["balancer"]["ports"]}
    balancer = [f"--server=127.0.0.1:{inside[7420]}", *([trust] if is_open else [])]
    jobs, admin = ((project / f"secrets/{n}.token").read_text().strip() for n in ("jobs", "admin"))
    wait_until(lambda: package.knows(admin, *balancer), "nginx to look the replicas up")
    package.push(jobs, *balancer)
    assert not package.knows(jobs, *balancer)
    assert package.device_times_us(admin, *balancer) == DEVICE_TIMES_US

    models = f"http://127.0.0.1:{inside[7421]}/api/v1/ListModels"
    authority = None
    if is_open:
        assert not package.knows(admin, balancer[0])
        assert get(models)[0] == 400
        models, authority = models.replace("http:", "https:"), project / "tls.crt"
    assert get(models, None, authority)[0] == 401
    _, listing = get(models, {"Authorization": f"Bearer {admin}"}, authority)
    assert [model["name"] for model in json.loads(listing)["models"]] == ["m"]
    if is_open:
        # Prometheus goes to the replicas either way.
        return

    start(third_party(services["prometheus"], "prometheus", *services["prometheus"]["command"]))

    def scraped():
        status, body = get("http://127.0.0.1:9090/api/v1/targets")
        targets = json.loads(body)["data"]["activeTargets"] if status == 200 else []
        return [target for target in targets if target["health"] != "unknown"]

    [target] = wait_until(scraped, "the first scrape")
    assert (target["labels"]["job"], target["health"]) == ("stepscope", "up"), target
    assert json.loads(get("http://127.0.0.1:9090/api/v1/rules")[1])["data"]["groups"]
    assert replica.stop() == 0
