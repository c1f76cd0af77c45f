"""Tokens: every way in is guarded, and a token shows and changes only what it is for."""

import functools
import json
import queue
import re
import signal
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pb2, json_format
from google.protobuf.message_factory import GetMessageClass

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.programs import Cli, error_line, output, run, start_up_error
from tests.e2e.harness.steps import commit, push_request, refusal, served_totals, totals
from tests.support import pb, testdata
from tests.support.access import Tokens
from tests.support.client import Client
from tests.support.process import wait_until
from tests.support.server import Server

UNAUTHENTICATED, DENIED = grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED
SCOPES = {"IngestService": "push", "QueryService": "read", "AdminService": "admin"}
ALL_SCOPES = [*SCOPES.values(), "capture"]
OURS, THEIRS = "ours-1", "theirs-secret"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A server with two teams' models."""
    tokens = Tokens(tmp_path_factory.mktemp("access") / "tokens")
    every = ",".join(ALL_SCOPES)
    secrets = {"root": tokens.add("root", every), "ours": tokens.add("ours", every, "x,ours-*")}
    for scope in ALL_SCOPES:
        secrets[scope] = tokens.add(scope, scope)
        others = ",".join(other for other in ALL_SCOPES if other != scope)
        secrets[f"not-{scope}"] = tokens.add(f"not-{scope}", others)
    with Server("--tokens", tokens.path, "--log-level", "debug") as server:
        with Client(server.address, secrets["root"]) as root:
            stored = commit(root, [push_request(OURS), push_request(THEIRS)])
            yield SimpleNamespace(server=server, secrets=secrets, root=root)
            # Nothing that was refused left a trace.
            assert served_totals(root, THEIRS) == totals(stored[1:])
            models = {model.name: model for model in root.ListModels().models}
            assert not models[THEIRS].activity.HasField("last_rejection")
        assert server.stop() == 0
        assert not any(secret in server.logs for secret in secrets.values())


@pytest.fixture
def connect(site, start):
    return lambda name: start(Client(site.server.address, site.secrets.get(name, name)))


def grpcurl(site, token, *arguments):
    header = ["-H", f"authorization: Bearer {site.secrets.get(token, token)}"] if token else []
    return run("grpcurl", "-plaintext", *header, *arguments)


@pytest.fixture(scope="module")
def reflected(site, tmp_path_factory):
    """The full name of each method that the server says it has."""
    path = tmp_path_factory.mktemp("reflection") / "set"
    output(grpcurl(site, "push", "-protoset-out", path, site.server.address, "describe"))
    return [
        (f"{file.package}.{service.name}", method.name)
        for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        for service in file.service
        for method in service.method
    ]


def model_paths(descriptor):
    """Each place where a request can name a model."""
    for field in descriptor.fields:
        if field.name == "model":
            yield ("model",)
        elif field.message_type and field.message_type.name in ("Selector", "Source"):
            yield (field.name, "model")


def requests_for(name):
    """A request about our model alone, and one for each way to name theirs."""
    descriptor = pb.METHODS[name].input_type
    paths = list(model_paths(descriptor))

    def naming(foreign):
        request = push_request("", 7) if name.startswith("Push") else GetMessageClass(descriptor)()
        for path in paths:
            parent = getattr(request, path[0]) if len(path) == 2 else request
            parent.model = THEIRS if path == foreign else "ours-unused"
        return request

    return naming(None), [naming(path) for path in paths]


def code_of(client, name, request):
    method = pb.METHODS[name]
    try:
        reply = client.call(name, iter([request]) if method.client_streaming else request)
        if method.server_streaming:
            list(reply)
    except grpc.RpcError as error:
        return error.code()
    return grpc.StatusCode.OK


def test_every_rpc_refuses_all_but_the_right_token(reflected, connect):
    guarded = [(service, name) for service, name in reflected if not service.startswith("grpc.")]
    assert {name for _, name in guarded} == set(pb.METHODS)
    nobody, stranger, ours = connect(None), connect("stepscope_guess"), connect("ours")
    without_model = set()
    for service, name in guarded:
        scope = "capture" if name == "RequestCapture" else SCOPES[service.rpartition(".")[2]]
        own, foreign = requests_for(name)
        assert code_of(nobody, name, own) == UNAUTHENTICATED, name
        assert code_of(stranger, name, own) == UNAUTHENTICATED, name
        assert code_of(connect(f"not-{scope}"), name, own) == DENIED, name
        assert code_of(connect(scope), name, own) not in (UNAUTHENTICATED, DENIED), name
        for request in foreign:
            assert code_of(ours, name, request) == DENIED, name
        if foreign:
            assert code_of(ours, name, own) not in (UNAUTHENTICATED, DENIED), name
        else:
            without_model.add(name)
    assert without_model == {"GetServer", "ListModels", "Backup"}
    assert code_of(ours, "Backup", b"") == DENIED


def test_of_the_standard_services_only_health_is_open(site, reflected, connect):
    standard = {(service, name) for service, name in reflected if service.startswith("grpc.")}
    assert {name for _, name in standard} == {"Check", "Watch", "ServerReflectionInfo"}
    for service, name in standard:
        for token in (None, "stepscope_guess"):
            metadata = [("authorization", f"Bearer {token}")] if token else []
            stub = connect(None).channel.stream_stream(f"/{service}/{name}")
            call = stub(iter([b""]), metadata=metadata)
            if service == "grpc.health.v1.Health":
                assert next(call) == b"\x08\x01"
                call.cancel()
            else:
                refusal(UNAUTHENTICATED, next, call)
    assert "needs a token" in grpcurl(site, None, site.server.address, "list").stderr


def test_every_http_route_refuses_all_but_the_right_token(site, reflected):
    def status(token, verb, path, request=None):
        http = Http(site.server, site.secrets.get(token, token))
        if verb == "POST":
            return http.request(verb, path, json_format.MessageToJson(request)).status
        paths = model_paths(request.DESCRIPTOR) if request is not None else []
        query = "&".join(f"{'.'.join(p)}={functools.reduce(getattr, p, request)}" for p in paths)
        return http.get(f"{path}?{query}").status

    names = [name for service, name in reflected if service.endswith("QueryService")]
    routes = [(f"/api/v1/{name}", name) for name in names if name != "RequestCapture"]
    routes.append(("/pprof", "GetSummary"))
    for verb in ("GET", "POST"):
        for path, name in routes:
            own, foreign = requests_for(name)
            assert status(None, verb, path, own) == status("guess", verb, path, own) == 401, path
            assert status("not-read", verb, path, own) == 403, path
            assert status("ours", verb, path, own) in (200, 400, 404), path
            assert all(status("ours", verb, path, request) == 403 for request in foreign), path

    own, [foreign] = requests_for("RequestCapture")
    asked = [(None, own), ("not-capture", own), ("ours", foreign), ("capture", own)]
    assert [status(token, "POST", "/api/v1/RequestCapture", each) for token, each in asked] == [
        401,
        403,
        403,
        404,
    ]

    by_token = {name: status(name, "GET", "/metrics") for name in (None, "x", "not-read", "read")}
    assert by_token == {None: 401, "x": 401, "not-read": 403, "read": 200}
    # Pushes and administration have no route at all.
    for name in set(pb.METHODS) - set(names):
        assert status(None, "POST", f"/api/v1/{name}", requests_for(name)[0]) == 401
        assert status("root", "POST", f"/api/v1/{name}", requests_for(name)[0]) == 404
    assert [status(None, "GET", path) for path in ("/", "/healthz", "/readyz")] == [200] * 3


def test_listings_errors_and_metrics_hide_other_models(site, connect):
    ours = connect("ours")
    names, token = [], ""
    while True:
        page = ours.ListModels(page_size=1, page_token=token)
        names += [model.name for model in page.models]
        if not (token := page.next_page_token):
            break
    assert OURS in names
    assert all(name.startswith("ours-") for name in names)

    near = {"selector": {"model": "ours-theirs-secret"}}
    assert f"{THEIRS}," in refusal(grpc.StatusCode.NOT_FOUND, site.root.GetSummary, **near) + ","
    assert f" {THEIRS}" not in refusal(grpc.StatusCode.NOT_FOUND, ours.GetSummary, **near)
    # A model that exists is refused just as one that does not.
    present, absent = (
        refusal(DENIED, ours.GetSummary, selector={"model": model}).replace(model, "")
        for model in (THEIRS, "theirs-absent")
    )
    assert present == absent

    assert THEIRS in Http(site.server, site.secrets["read"]).get("/metrics").text()
    assert THEIRS not in Http(site.server, site.secrets["ours"]).get("/metrics").text()


def test_a_stream_ends_at_a_foreign_model_after_acknowledging_the_rest(connect):
    requests = [push_request("ours-stream", 0), push_request(THEIRS, 1), push_request(OURS, 2)]
    acks = connect("ours").call("PushStream", iter(requests))
    assert next(acks).outcome == pb.OUTCOME_COMMITTED
    assert THEIRS in refusal(DENIED, next, acks)


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_the_model_that_is_checked_is_the_one_that_is_stored(connect, compression):
    ours = connect("ours")
    # The later of two sources wins. A bad request must not be noted under their model either.
    late = pb.PushRequest(source={"model": THEIRS}).SerializeToString()
    with_nul = push_request(f"{OURS}\0")
    for request in (push_request(OURS, 9).SerializeToString() + late, late):
        refusal(DENIED, ours.call, "Push", request, compression=compression)
    refusal(grpc.StatusCode.INVALID_ARGUMENT, ours.call, "Push", with_nul)
    refusal(DENIED, ours.ListRuns, selector={"model": "x\0theirs"})


@pytest.fixture
def tokens(tmp_path):
    return Tokens(tmp_path / "tokens")


def reload(server):
    before = server.logs.count("reload")
    server.send_signal(signal.SIGHUP)
    wait_until(lambda: server.logs.count("reload") > before, "the reload")


@pytest.mark.parametrize("typo", ["", "a typo\n"])
def test_open_streams_follow_the_file(tokens, serve, start, typo):
    secrets = {name: tokens.add(name, "push", "m") for name in ("kept", "revoked", "demoted")}
    server, _ = serve("--tokens", tokens.path)
    streams = {}
    for name, secret in secrets.items():
        outbox = queue.SimpleQueue()
        acks = start(Client(server.address, secret)).call("PushStream", iter(outbox.get, None))
        outbox.put(push_request("m", worker=name))
        assert next(acks).outcome == pb.OUTCOME_COMMITTED
        streams[name] = (outbox, acks)

    tokens.revoke("revoked")
    tokens.add("demoted", "read", "m", secrets["demoted"])
    tokens.add("kept", "push", "m,n", secrets["kept"])
    tokens.path.write_text(typo + tokens.path.read_text())
    reload(server)
    # Without their sending anything more.
    assert "revoked" in refusal(UNAUTHENTICATED, next, streams["revoked"][1])
    assert "scope push" in refusal(DENIED, next, streams["demoted"][1])
    streams["kept"][0].put(push_request("n"))
    assert next(streams["kept"][1]).outcome == pb.OUTCOME_COMMITTED
    for outbox, _ in streams.values():
        outbox.put(None)


def test_an_error_locks_out_only_the_tokens_that_it_touches(tokens, serve, start):
    names = ["revoked", "mistyped", "doubled", "kept"]
    secrets = {name: tokens.add(name, "read") for name in names}
    server, _ = serve("--tokens", tokens.path)
    clients = {name: start(Client(server.address, secret)) for name, secret in secrets.items()}

    def admitted():
        return [n for n in names if code_of(clients[n], "ListModels", b"") == grpc.StatusCode.OK]

    sound = tokens.path.read_text()
    _, mistyped, doubled, kept = sound.splitlines()
    lines = ["# Pasted by mistake:", "new read * stepscope_hunter2", mistyped.replace("*", "a, b")]
    tokens.path.write_text("\n".join([*lines, doubled, doubled.replace("*", "a"), kept]))
    reload(server)
    assert admitted() == ["kept"]
    assert re.search(r"level=error.*tokens, line 2: .*never the token itself", server.logs)
    assert "hunter2" not in server.logs
    assert "method=ListModels peer=127.0.0.1 " in server.logs
    assert "line 2" in start_up_error("--tokens", tokens.path, "--store", "memory")

    tokens.path.unlink()
    reload(server)
    assert admitted() == []
    tokens.path.write_text(sound)
    wait_until(lambda: admitted() == names, "the mended file, without a signal")


def test_the_command_line_makes_and_uses_tokens(tmp_path, serve):
    path, step = tmp_path / "tokens", tmp_path / "gpu_step.json"
    step.write_bytes(testdata.read("gpu_step.json"))
    make = ("token", "--tokens", path, "--model", "a-*", "--scope")
    job, viewer = Cli("")(*make, "push", "job"), Cli("")(*make, "read,admin", "viewer")
    assert re.fullmatch(r"stepscope_[0-9a-f]{64}\n", job)
    assert job.strip() not in path.read_text()
    assert path.stat().st_mode & 0o777 == 0o600
    assert "has a token named job" in error_line(Cli("").run(*make, "read", "job"))
    assert "push, read, capture or admin" in error_line(Cli("").run(*make, "write", "x"), 2)
    assert "letters" in error_line(Cli("").run(*make, "read", "two words"), 2)

    cli = Cli(serve("--tokens", path)[0].address)
    as_job = {"STEPSCOPE_TOKEN": job}
    cli("push", "--model", "a-1", step, env=as_job)
    foreign = error_line(cli.run("push", "--model", "b", step, env=as_job))
    assert re.search('"job" is not for the model "b".*no step was stored', foreign)
    for command in ["push", "--model", "a-1", step], ["models"]:
        assert re.search("STEPSCOPE_TOKEN.*--token-file", error_line(cli.run(*command)))
    assert "lacks the scope read" in error_line(cli.run("models", env=as_job))

    # As Notepad would save it. The flag wins over the variable.
    saved = tmp_path / "viewer.txt"
    saved.write_bytes(b"\xef\xbb\xbf" + viewer.strip().encode() + b"\r\n")
    listed = json.loads(cli("models", "--format", "json", "--token-file", saved, env=as_job))
    assert [model["name"] for model in listed["models"]] == ["a-1"]
    assert "every model" in error_line(cli.run("backup", tmp_path / "b", "--token-file", saved))
    assert "one word" in error_line(cli.run("models", "--token-file", path))
    assert "cannot read" in error_line(cli.run("models", "--token-file", tmp_path / "none"))
