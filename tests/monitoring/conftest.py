import pytest

pytest.register_assert_rewrite("tests.e2e.harness")

from tests.e2e.conftest import cli, client, model, server  # noqa: E402, F401
