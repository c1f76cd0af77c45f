"""TLS and mutual TLS, on both ports, with certificates that are replaced."""

import json
import shutil
import signal
import ssl

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli, error_line, output, run, start_up_error
from tests.e2e.harness.steps import commit, push_request, refusal, served_totals, totals
from tests.support import pb, testdata
from tests.support.access import Authority, Tokens
from tests.support.client import Client
from tests.support.process import wait_until


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path, "authority")


@pytest.fixture
def other(tmp_path):
    return Authority(tmp_path, "other")


def flags_of(identity):
    return "--tls-cert", identity.certificate, "--tls-key", identity.key


def admitted(server, trusted, identity=None):
    """Whether a new connection gets an answer, which both ports must agree on."""
    files = (identity.key, identity.certificate) if identity else ()
    pems = [path.read_bytes() for path in (trusted.certificate, *files)]
    with Client(server.address, tls=grpc.ssl_channel_credentials(*pems)) as client:
        try:
            by_grpc = client.health() == "SERVING"
        except grpc.RpcError:
            by_grpc = False
    context = ssl.create_default_context(cafile=trusted.certificate)
    if identity:
        context.load_cert_chain(identity.certificate, identity.key)
    try:
        by_http = Http(server, tls=context).get("/healthz").status == 200
    except OSError:
        by_http = False
    assert by_grpc == by_http
    return by_grpc


def reload(server):
    before = server.logs.count("reload")
    server.send_signal(signal.SIGHUP)
    wait_until(lambda: server.logs.count("reload") > before, "the reload")


def test_a_renewal_reaches_new_connections_and_spares_old_ones(serve, start, authority, other):
    identity = authority.issue("server")
    server, plain = serve(*flags_of(identity))
    refusal(grpc.StatusCode.UNAVAILABLE, plain.ListModels)
    assert admitted(server, authority)
    assert not admitted(server, other)
    tls = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    old = start(Client(server.address, tls=tls))
    sent = commit(old, [push_request("m", 0)])

    # Halfway through, the certificate and the key do not match.
    renewed = other.issue("renewed")
    shutil.copy(renewed.certificate, identity.certificate)
    reload(server)
    assert "is not the key of" in server.logs
    assert admitted(server, authority)

    shutil.copy(renewed.key, identity.key)
    wait_until(lambda: "reloaded the certificates" in server.logs, "the change to be noticed")
    assert admitted(server, other)
    assert not admitted(server, authority)
    sent += commit(old, [push_request("m", 1)])
    assert served_totals(old, "m") == totals(sent)


def test_no_request_is_left_waiting_for_bytes_that_tls_holds(serve, start, authority):
    server, _ = serve(*flags_of(authority.issue("server")))
    tls = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    client = start(Client(server.address, tls=tls))
    requests = [push_request("m", number) for number in range(60)]
    for number, request in enumerate(requests):
        request.step_stats.dev_stats[0].thread_names[0] = "x" * (number**2 * 601)
        commit(client, [request])
    assert served_totals(client, "m") == totals(requests)


def test_mutual_tls_follows_the_client_authority(serve, authority, other, tmp_path):
    trusted = shutil.copy(authority.certificate, tmp_path / "clients.pem")
    server, _ = serve(*flags_of(authority.issue("server")), "--tls-client-ca", trusted)
    ours, theirs = authority.issue("ours"), other.issue("theirs")
    assert [admitted(server, authority, who) for who in (ours, theirs, None)] == [1, 0, 0]
    shutil.copy(other.certificate, trusted)
    reload(server)
    assert [admitted(server, authority, who) for who in (ours, theirs, None)] == [0, 1, 0]


def test_no_error_keeps_an_authority_that_was_removed(serve, authority, other, tmp_path):
    kept, removed = authority.certificate.read_text(), other.certificate.read_text()
    own, trusted = authority.issue("server"), tmp_path / "clients.pem"
    trusted.write_text(kept + removed)
    server, _ = serve(*flags_of(own), "--tls-client-ca", trusted)
    clients = authority.issue("ours"), other.issue("theirs")
    own.key.write_text("halfway through a renewal")
    for text, expected in [
        (removed[:200] + "\n" + kept, [1, 0]),
        (removed, [0, 1]),
        ("", [0, 0]),
        (kept + removed, [1, 1]),
        (None, [0, 0]),
    ]:
        trusted.unlink() if text is None else trusted.write_text(text)
        reload(server)
        assert [admitted(server, authority, who) for who in clients] == expected, text


def test_a_client_authority_need_not_be_a_root(serve, authority, tmp_path):
    team = Authority(tmp_path, "team", parent=authority)
    server, _ = serve(*flags_of(authority.issue("server")), "--tls-client-ca", team.certificate)
    assert admitted(server, authority, team.issue("member"))
    assert not admitted(server, authority, authority.issue("outsider"))


def test_files_as_people_save_them(serve, authority):
    own, client, ca = authority.issue("server"), authority.issue("client"), authority.certificate
    encrypted, half = client.key.with_name("encrypted"), ca.with_name("half")
    output(
        run(
            "openssl", "pkey", "-in", client.key, "-aes128", "-passout", "pass:x", "-out", encrypted
        )
    )
    half.write_bytes(ca.read_bytes()[:200])
    for path in (own.certificate, own.key, client.certificate, client.key, ca):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    server, _ = serve(*flags_of(own), "--tls-client-ca", ca)
    assert admitted(server, authority, client)

    def models(trusted, key):
        files = ("--tls-client-cert", client.certificate, "--tls-client-key", key)
        return Cli(server.address).run("models", "--tls-ca", trusted, *files)

    output(models(ca, client.key))
    assert "half has no PEM certificate" in error_line(models(half, client.key))
    assert "encrypted has no unencrypted" in error_line(models(ca, encrypted))
    assert "server.key is not the key of" in error_line(models(ca, own.key))


def test_clients_with_a_certificate_and_a_token(serve, authority, other, tmp_path):
    tokens = Tokens(tmp_path / "tokens")
    secret = tokens.add("all", "push,read")
    flags = (*flags_of(authority.issue("server")), "--tls-client-ca", authority.certificate)
    server, _ = serve(*flags, "--tokens", tokens.path)
    own = authority.issue("client")
    cli = Cli(server.address)
    trust = ("--tls-ca", authority.certificate)
    prove = ("--tls-client-cert", own.certificate, "--tls-client-key", own.key)
    steps = testdata.step_files("transformer")
    cli("push", "--model", "m", *steps, *trust, *prove, env={"STEPSCOPE_TOKEN": secret})

    variables = {
        "STEPSCOPE_TOKEN": secret,
        "STEPSCOPE_TLS_CA": str(authority.certificate),
        "STEPSCOPE_TLS_CLIENT_CERT": str(own.certificate),
        "STEPSCOPE_TLS_CLIENT_KEY": str(own.key),
    }
    listed = json.loads(cli("models", "--format", "json", env=variables))
    assert listed["models"][0]["activity"]["steps"] == str(len(steps))
    files = ("-cacert", authority.certificate, "-cert", own.certificate, "-key", own.key)
    header = ("-H", f"authorization: Bearer {secret}")
    method = pb.METHODS["ListModels"].full_name
    assert '"m"' in output(run("grpcurl", *files, *header, server.address, method))

    # A certificate is no token, and each mistake has its own message.
    assert "needs a token" in error_line(cli.run("models", *trust, *prove))
    assert "--tls-ca FILE, or for a public authority --tls?" in error_line(cli.run("models"))
    assert "--tls-client-cert" in error_line(cli.run("models", *trust))
    assert "--tls-ca" in error_line(cli.run("models", "--tls", *prove))
    assert "--tls-ca" in error_line(cli.run("models", "--tls-ca", other.certificate, *prove))
    assert "go together" in error_line(cli.run("models", *trust, *prove[:2]))
    assert "no PEM certificate" in error_line(cli.run("models", "--tls-ca", own.key))


def test_the_command_line_explains_a_wrong_server(serve, cli, authority):
    trust = ("--tls-ca", authority.certificate)
    assert "does not use TLS" in error_line(cli.run("models", *trust))
    server, _ = serve(*flags_of(authority.issue("server", "DNS:stepscope.invalid")))
    assert "another name" in error_line(Cli(server.address).run("models", *trust))


def test_bad_files_stop_the_start(authority, tmp_path):
    own, second = authority.issue("own"), authority.issue("second")
    for certificate, key, message in (
        (own.certificate, second.key, "is not the key of"),
        (own.key, own.key, "has no PEM certificate"),
        (own.certificate, own.certificate, "has no unencrypted PEM private key"),
        (tmp_path / "none", own.key, "cannot read"),
    ):
        assert message in start_up_error("--tls-cert", certificate, "--tls-key", key)
    assert "--tls-key" in start_up_error("--tls-cert", own.certificate)
    assert "--tls-cert" in start_up_error("--tls-client-ca", authority.certificate)
    # Encryption alone authenticates no client.
    assert "--tokens" in start_up_error(*flags_of(own), "--listen", "0.0.0.0:0")
