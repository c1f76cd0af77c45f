import contextlib
import socket

import pytest

pytest.register_assert_rewrite("tests.deploy.files.image", "tests.deploy.files.sandbox")

from tests.deploy.files.image import Image  # noqa: E402
from tests.deploy.files.sandbox import Package, output, recipe  # noqa: E402
from tests.support.database import Postgres  # noqa: E402
from tests.support.paths import built  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def private_network():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these tests bind every address; run them with tools/test-deploy", 2)


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opt")
    output("tar", "--no-same-owner", "-xzf", built("deploy/stepscope.tar.gz"), "-C", folder)
    return Package(folder / "stepscope")


@pytest.fixture(scope="session")
def image(package):
    return Image(package)


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A folder with tls.crt, which signs itself, and tls.key."""
    folder = tmp_path_factory.mktemp("tls")
    [command] = recipe("The certificate")
    # No name resolves in this network.
    output("sh", "-c", command.replace("$(hostname -f)", "stepscope.test"), cwd=folder)
    return folder


@pytest.fixture(scope="session")
def trust(certificate):
    """The command line's flag for a server with that certificate."""
    return f"--tls-ca={certificate}/tls.crt"


@pytest.fixture
def start():
    """Starts a process, and ends it with the test. Its log is shown if the test fails."""
    with contextlib.ExitStack() as stack:

        def start(process):
            stack.enter_context(process)
            stack.callback(lambda: print(process.logs[-3000:]))
            return process

        yield start


@pytest.fixture
def folder(tmp_path):
    """Makes an empty folder."""

    def folder(name):
        (tmp_path / name).mkdir()
        return tmp_path / name

    return folder


@pytest.fixture
def database(start, tmp_path):
    """Starts PostgreSQL on its usual port, with a database whose owner needs a password."""

    def database(name, user, password):
        rules = tmp_path / "pg_hba.conf"
        rules.write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
        server = Postgres(tmp_path / "postgres", "-p", "5432", "-c", f"hba_file={rules}")
        server.url = "postgresql://postgres@127.0.0.1/postgres"
        start(server)
        server.sql(f"CREATE USER {user} PASSWORD '{password}'")
        server.sql(f"CREATE DATABASE {name} OWNER {user}")

    return database
