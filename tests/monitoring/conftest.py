import pytest

pytest.register_assert_rewrite("tests.e2e.harness")

from tests.e2e.conftest import cli, client, model  # noqa: E402, F401
from tests.support.server import Server  # noqa: E402


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """On disk, so that it has the metrics of a volume."""
    with Server(store=tmp_path_factory.mktemp("store")) as server:
        yield server
        assert server.stop() == 0, server.logs
