"""The HTTP server itself: starting, stopping, limits, and clients that misbehave."""

import contextlib
import gzip
import json
import resource
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import start_up_error
from tests.e2e.harness.steps import commit, push_request
from tests.support.client import Client
from tests.support.process import wait_until

FLAGS = ("--listen", "127.0.0.1:0", "--store", "memory")
LIST = "/api/v1/ListModels"
MIB = 1 << 20


@pytest.fixture(scope="module")
def http(server):
    return Http(server)


def read_to_end(connection):
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(MIB):
            data += piece
    return data


def exchange(http, data):
    with http.socket() as connection:
        connection.sendall(data)
        return read_to_end(connection)


def test_taken_port(server):
    line = start_up_error(*FLAGS, "--http-listen", server.http_address)
    assert server.http_address in line
    assert "in use" in line


@pytest.mark.parametrize(("address", "cause"), [("0.0.0.0:0", "--insecure"), ("7421", "HOST:PORT")])
def test_refused_address(address, cause):
    line = start_up_error(*FLAGS, "--http-listen", address)
    assert "--http-listen" in line
    assert cause in line


def test_off(serve):
    server, client = serve(http_listen="off")
    assert server.http_address == "off"
    assert client.health() == "SERVING"
    assert server.stop() == 0


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_health_checks_answer_to_any_name(http, path):
    assert http.get(path, {"Host": "stepscope.example"}).text() == "ok\n"


def test_only_readiness_follows_the_store(serve, tmp_path):
    server, client = serve(store=tmp_path)
    http = Http(server)
    _, hard_limit = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (4096, hard_limit))
    client.push_all([push_request("m")])
    assert "store" in http.get("/readyz").error(503, "UNAVAILABLE")
    assert http.get("/healthz").status == 200
    assert http.metrics().value("stepscope_store_writable") == 0
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
    wait_until(lambda: http.get("/readyz").status == 200, "readiness to return")


def test_dashboard(http):
    page = http.get("/")
    assert page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert http.get("/", {"If-None-Match": page.headers["ETag"]}).status == 304
    assert http.get("/", {"Range": "bytes=0-,0-,0-"}).text() == page.text()
    assert http.request("HEAD", "/").headers["Content-Length"] == str(len(page.body))
    http.get("/../../etc/passwd").error(404, "NOT_FOUND")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "localhost:8080"},
        {"Host": "[::1]:7421"},
        {"Host": "localhost:1", "Origin": "http://localhost:1"},
        {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
    ids=str,
)
def test_own_hosts_and_origins(http, headers):
    assert http.get(LIST, headers).status == 200


@pytest.mark.parametrize("path", [LIST, "/metrics", "/pprof", "/"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "127.0.0.1.evil.example"},
        {"Host": "evil.example", "Origin": "http://evil.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
    ids=str,
)
def test_foreign_hosts_and_origins(http, path, headers):
    assert "--tokens" in http.get(path, headers).error(403, "PERMISSION_DENIED")


def test_listed_hosts(serve):
    http = Http(serve("--http-hosts", "one.example,two.example")[0])
    assert http.get(LIST, {"Host": "Two.example:7421"}).status == 200
    assert "--http-hosts" in http.get(LIST, {"Host": "three.example"}).error(
        403, "PERMISSION_DENIED"
    )


def test_large_bodies(http):
    most = b"{}".ljust(4 * MIB)
    assert http.request("POST", LIST, most).status == 200
    for body, headers in [
        (most + b" ", {}),
        (iter([most, b" "]), {}),
        (gzip.compress(b" " * (256 * MIB), 1), {"Content-Encoding": "gzip"}),
        (b"", {"Content-Length": str(1 << 40)}),
    ]:
        response = http.request("POST", LIST, body, headers)
        assert str(4 * MIB) in response.error(413, "RESOURCE_EXHAUSTED")


def test_malformed_requests(http):
    assert "POST" in http.get(f"{LIST}?page_token={'1' * 9000}").error(414, "RESOURCE_EXHAUSTED")
    damaged = http.request("POST", LIST, b"{}", {"Content-Encoding": "gzip"})
    assert "damaged" in damaged.error(400, "INVALID_ARGUMENT")
    for request in [b"nonsense\r\n\r\n", b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 200 + b"\r\n"]:
        head, body = exchange(http, request).split(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 400")
        assert json.loads(body)["code"] == "INVALID_ARGUMENT"


def test_requests_share_a_connection(http):
    post = f"POST {LIST} HTTP/1.1\r\n".encode()
    requests = [
        post + b"Content-Length: 2\r\n\r\n{}",
        post + b"\r\n",
        b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n",
    ]
    assert exchange(http, b"".join(requests)).count(b"HTTP/1.1 200") == 3


@pytest.mark.parametrize("start", [b"GET /healthz", b"POST /nowhere"])
def test_an_unread_body_is_no_request(http, start):
    hidden = b"GET /healthz HTTP/1.1\r\n\r\n"
    request = start + b" HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(hidden) + hidden
    assert exchange(http, request).count(b"HTTP/1.1 ") == 1


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET / HT", f"POST {LIST} HTTP/1.1\r\nContent-Length: 9\r\n\r\n{{".encode()],
    ids=["idle", "in the head", "in the body"],
)
def test_stalled_clients_give_way(serve, start, sent):
    server, _ = serve("--max-http-connections", "4", "--http-timeout", "1h")
    http = Http(server)
    stalled = [start(http.socket()) for _ in range(8)]
    for connection in stalled:
        connection.sendall(sent)
    assert http.get(LIST).json() == {}
    assert b"200" not in read_to_end(stalled[0])
    assert http.metrics().value("stepscope_connections", kind="http") <= 4


def test_queries_leave_room_for_health_checks(serve):
    server, client = serve("--max-http-connections", "4")
    commit(client, [push_request("m", ops={f"op_{n}": 1 for n in range(5000)})])
    http = Http(server)

    def refused():
        with ThreadPoolExecutor() as threads:
            responses = [threads.submit(http.query, "GetOpTable", "m") for _ in range(8)]
            assert http.get("/healthz").status == 200
        return [future.result() for future in responses if future.result().status != 200]

    for response in wait_until(refused, "queries to overlap"):
        assert "--max-http-connections" in response.error(503, "UNAVAILABLE")
        assert response.headers["Retry-After"] == "1"


def test_a_trickle_does_not_stretch_the_timeout(serve):
    server, _ = serve("--http-timeout", "300ms")
    with Http(server).socket() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nA: ")

        def is_closed():
            connection.sendall(b"a")
            return select.select([connection], [], [], 0)[0]

        wait_until(is_closed, "the server to hang up")


def test_clients_that_never_read_are_let_go(serve, start):
    server, client = serve("--memory-limit", "384MiB", "--http-timeout", "1h")
    ops = {f"{n:04}" + "x" * 4000: 1 for n in range(2500)}
    commit(client, [push_request("m", ops=ops)])
    http = Http(server)
    # The kernel holds a few of each response's 10 MB. Three pass their share of the limit.
    for _ in range(6):
        connection = start(http.socket())
        connection.sendall(b"GET /api/v1/GetOpTable?selector.model=m&format=csv HTTP/1.1\r\n\r\n")
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
    wait_until(
        lambda: http.metrics().value("stepscope_connections", kind="http") <= 3,
        "all but the newest two to be closed",
    )


def test_a_table_too_large_to_hold(serve):
    server, client = serve("--memory-limit", "64MiB")
    commit(client, [push_request("m", ops={f"{n:04}" + "x" * 4000: 1 for n in range(1200)})])
    http = Http(server)
    refused = http.query("GetOpTable", "m", format="csv")
    assert "--memory-limit" in refused.error(413, "RESOURCE_EXHAUSTED")
    assert len(http.query("GetOpTable", "m", format="csv", page_size=10).csv()) == 10


def test_large_queries_take_turns_at_memory(serve, tmp_path):
    server, client = serve(store=tmp_path)
    commit(client, [push_request("m", ops={f"block/{op}/MatMul": 1 for op in range(40_000)})])
    assert server.stop() == 0
    server, client = serve("--memory-limit", "512MiB", "--threads", "8", store=tmp_path)
    client.GetSummary(selector={"model": "m"})
    before = server.peak_resident_bytes()

    def ask(number):
        if number % 2:
            # A connection is refused while it has unread replies and those fill their share.
            with Client(server.address) as own:
                return own.GetOpTable(selector={"model": "m"}).total_rows == 40_001
        return Http(server).get("/pprof?selector.model=m").status == 200

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(ask, range(8)))
    # The plan gives large work 210 MiB, and small queries, merged runs and replies 70 MiB.
    # All at once they take over 400 MiB.
    assert server.peak_resident_bytes() - before < 280 * MIB


def test_a_stop_finishes_requests_and_closes_idle_connections(serve, start):
    server, _ = serve("--drain-timeout", "1h", "--http-timeout", "1h")
    http = Http(server)
    idle, busy = start(http.socket()), start(http.socket())
    busy.sendall(
        f"POST {LIST} HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
    )
    assert busy.recv(100).startswith(b"HTTP/1.1 100")
    server.send_signal(signal.SIGTERM)
    assert read_to_end(idle) == b""
    busy.sendall(b"{}")
    response = read_to_end(busy)
    assert b"HTTP/1.1 200" in response
    assert b"Connection: close" in response
    assert server.wait() == 0


def test_a_stop_does_not_wait_for_ever(serve, start):
    server, _ = serve("--drain-timeout", "200ms", "--http-timeout", "1h")
    busy = start(Http(server).socket())
    busy.sendall(
        f"POST {LIST} HTTP/1.1\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
    )
    assert busy.recv(100).startswith(b"HTTP/1.1 100")
    assert server.stop() == 0
