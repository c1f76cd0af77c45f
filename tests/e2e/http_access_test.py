"""What only HTTP adds to access_test.py and tls_test.py."""

import signal
import ssl

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.steps import commit, push_request
from tests.support.access import Authority, Tokens
from tests.support.process import wait_until

LIST = "/api/v1/ListModels"


@pytest.fixture
def tokens(tmp_path):
    return Tokens(tmp_path / "tokens")


@pytest.fixture
def serve_tls(serve, tmp_path):
    def serve_tls(*flags, **options):
        authority = Authority(tmp_path, "authority")
        own = authority.issue("server")
        server, _ = serve("--tls-cert", own.certificate, "--tls-key", own.key, *flags, **options)
        return server, Http(server, tls=ssl.create_default_context(cafile=authority.certificate))

    return serve_tls


def test_a_token_stands_in_for_host_and_origin(serve, tokens):
    secret = tokens.add("reader", "read")
    server, _ = serve("--tokens", tokens.path)
    response = Http(server, secret).get(LIST, {"Host": "a.example", "Origin": "http://b.example"})
    assert response.status == 200
    assert "Access-Control-Allow-Origin" not in response.headers
    assert Http(server).get("/", {"Host": "a.example"}).status == 200


def test_a_stranger_is_refused_before_the_body(serve, tokens):
    tokens.add("reader", "read")
    server, _ = serve("--tokens", tokens.path)
    response = Http(server).request("POST", LIST, headers={"Content-Length": "1000"})
    response.error(401, "UNAUTHENTICATED")
    assert response.headers["WWW-Authenticate"] == "Bearer"
    assert 'msg="refused a call" method=ListModels peer=127.0.0.1 ' in server.logs


def test_a_failed_reload_shows_in_the_metrics_until_it_is_mended(serve, tokens):
    secret = tokens.add("reader", "read")
    server, _ = serve("--tokens", tokens.path)

    def failing():
        return Http(server, secret).metrics().by("files", "stepscope_reload_failing")

    tokens.path.write_text(tokens.path.read_text() + "other read")
    wait_until(lambda: failing() == {"tokens": 1, "certificates": 0}, "the failure")
    tokens.add("other", "read")
    wait_until(lambda: failing() == {"tokens": 0, "certificates": 0}, "the recovery")
    assert server.logs.count("cannot reload") == 1


def test_a_revoked_token_stops_on_an_open_connection(serve, tokens):
    secret = tokens.add("reader", "read")
    tokens.add("other", "read")
    server, _ = serve("--tokens", tokens.path)
    http = Http(server, secret)
    connection = http.connect()

    def status():
        connection.request("GET", LIST, headers=http.headers)
        response = connection.getresponse()
        response.read()
        return response.status

    assert status() == 200
    tokens.revoke("reader")
    server.send_signal(signal.SIGHUP)
    wait_until(lambda: status() == 401, "the refusal")


def test_hidden_runs_take_none_of_a_tokens_series(serve, tokens, tmp_path):
    server, client = serve(store=tmp_path / "store")
    commit(client, [push_request(model) for model in ["theirs-1", "theirs-2", "ours"]])
    assert server.stop() == 0
    secret = tokens.add("reader", "read", "ours")
    server, _ = serve("--tokens", tokens.path, "--max-metric-series", "4", store=tmp_path / "store")
    metrics = Http(server, secret).metrics()
    assert metrics.by("model", "stepscope_run_workers") == {"ours": 1}
    assert metrics.value("stepscope_metrics_dropped_runs") == 0


def test_tls_carries_large_messages(serve, serve_tls, tmp_path):
    names = [f"{n:04}" + "x" * 4000 for n in range(2000)]
    server, client = serve(store=tmp_path / "store")
    commit(client, [push_request("m", ops=dict.fromkeys(names, 1))])
    assert server.stop() == 0
    _, http = serve_tls(store=tmp_path / "store")
    body = '{"selector": {"model": "m"}, "exclude_idle": true}'.ljust(3 << 20)
    rows = http.request("POST", "/api/v1/GetOpTable?format=rows", body).json()
    assert [row["name"] for row in rows] == names


def test_stalled_handshakes_give_way(serve_tls, start):
    server, http = serve_tls("--max-http-connections", "4", "--http-timeout", "1h")
    for _ in range(8):
        start(http.socket()).sendall(b"\x16\x03\x01")
    assert http.get(LIST).status == 200
    assert server.stop() == 0


def test_tls_refuses_plain_text_and_foreign_origins(serve_tls):
    server, http = serve_tls()
    with pytest.raises(ConnectionError):
        Http(server).get("/healthz")
    assert http.get(LIST, {"Host": "a.example"}).status == 200
    http.get(LIST, {"Origin": "https://b.example"}).error(403, "PERMISSION_DENIED")
