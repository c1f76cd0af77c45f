"""A server with tokens and mutual TLS."""

import os
import pickle
from pathlib import Path

import pytest
from tests.support.access import Authority, Tokens

import stepscope
from harness import Server, steps, wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The keywords that reach the server, and its tokens."""
    folder = tmp_path_factory.mktemp("site")
    authority, tokens = Authority(folder, "authority"), Tokens(folder / "tokens")
    secrets = {scope: tokens.add(scope, scope, "model-*") for scope in ("push", "read")}
    own, client = authority.issue("server"), authority.issue("client")
    server = Server(
        *("--store", "memory", "--tokens", tokens.path, "--tls-client-ca", authority.certificate),
        *("--tls-cert", own.certificate, "--tls-key", own.key),
    )
    tls = {"tls_client_cert": client.certificate, "tls_client_key": client.key}
    yield {"server": server.address, "tls_ca": authority.certificate, **tls}, secrets
    server.kill()


def stored_steps(site, model):
    way, secrets = site
    with stepscope.Client(**way, token=secrets["read"]) as client:
        return client.op_table(model).steps


def test_variables_serve_as_keywords(site, model, monkeypatch):
    way, secrets = site
    for name, value in {**way, "token": secrets["push"]}.items():
        monkeypatch.setenv(f"STEPSCOPE_{name.upper()}", str(value))
    with pickle.loads(pickle.dumps(stepscope.Pusher(model))) as pusher:
        pusher.push_steps(steps(a=1))
        assert pusher.flush(60)
        relay = pusher._sender.relay.process.pid
        assert secrets["push"] not in Path(f"/proc/{relay}/cmdline").read_text()
    # The keyword wins.
    assert stored_steps(site, model) == 1


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        ("stepscope_guess", "unknown"),
        ("read", "lacks the scope push"),
        ("two words", "one word"),
        (None, "cannot read"),
    ],
)
def test_steps_wait_for_a_token_that_is_accepted(site, model, tmp_path, warnings, first, cause):
    way, secrets = site
    path = tmp_path / "token"
    if first:
        path.write_text(secrets.get(first, first))
    with stepscope.Pusher(model, **way, token_file=path) as pusher:
        for step in range(3):
            pusher.push_steps(steps(a=1), step)
        assert not pusher.flush()
        (warning,) = wait_until(warnings, "the warning")
        assert cause in warning
        assert (pusher.stats.pending, pusher.stats.rejected) == (3, 0)

        (tmp_path / "new").write_bytes(b"\xef\xbb\xbf" + secrets["push"].encode() + b"\r\n")
        os.replace(tmp_path / "new", path)
        assert pusher.flush(60)
    assert stored_steps(site, model) == 3


def test_steps_that_were_never_accepted_are_reported(site, warnings):
    way, secrets = site
    with stepscope.Pusher("foreign", **way, token=secrets["push"]) as pusher:
        pusher.push_steps(steps(a=1))
    assert pusher.stats.dropped == 1
    assert 'not for the model "foreign"' in warnings()[0]
    assert "1 profiles and timings were not delivered" in warnings()[1]


def test_ranks_share_their_plan_with_a_push_token(site, model, monkeypatch):
    way, secrets = site
    monkeypatch.setenv("WORLD_SIZE", "2")
    pushers = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        pushers.append(stepscope.Pusher(model, **way, token=secrets["push"]))
        pushers[-1].push_timing(0, 0.1)
    with pushers[0] as leader, pushers[1] as follower:
        leader._sender.announce_plan((3, 40))
        for pusher in (leader, follower):
            pusher.push_timing(1, 0.1)
            assert pusher.flush(60)
        assert follower._sender.heard_plan == (3, 40)


def test_pem_files_as_people_save_them(site, tmp_path):
    way, secrets = site
    saved = {name: tmp_path / name for name in way if name.startswith("tls")}
    for name, path in saved.items():
        path.write_bytes(b"\xef\xbb\xbf" + way[name].read_bytes().replace(b"\n", b"\r\n"))
    with stepscope.Client(way["server"], **saved, token=secrets["read"]) as client:
        client.models()
        saved["tls_client_key"].write_bytes(way["tls_ca"].with_suffix(".key").read_bytes())
        with pytest.raises(stepscope.QueryError, match="is not the key of"):
            client.models()
        saved["tls_ca"].write_bytes(way["tls_ca"].read_bytes()[:200])
        with pytest.raises(stepscope.QueryError, match="tls_ca has no PEM certificate"):
            client.models()


def test_a_client_says_why_it_was_refused(site, tmp_path):
    way, secrets = site
    for options, code in (
        ({}, "UNAUTHENTICATED"),
        ({"token": secrets["push"]}, "PERMISSION_DENIED"),
        ({"token_file": tmp_path / "none"}, "UNAUTHENTICATED"),
        ({"tls_client_cert": None, "tls_client_key": None}, "UNAVAILABLE"),
    ):
        with stepscope.Client(**{**way, **options}) as client:
            with pytest.raises(stepscope.QueryError) as caught:
                client.models()
            assert caught.value.code == code
    with pytest.raises(ValueError, match="go together"):
        stepscope.Client(tls_client_key=way["tls_client_key"])
    with pytest.raises(TypeError, match="tokn"):
        stepscope.Pusher("m", tokn="x")
