"""Queries over HTTP: JSON, parameters, rows and CSV."""

import gzip
import json
from datetime import timedelta, timezone

import pytest
from google.protobuf import json_format

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import LAYERS, START, push_job, push_timings, scaled
from tests.e2e.harness.steps import MINUTE, commit, push_request
from tests.support import pb

OFFERED = [
    name for name, method in pb.METHODS.items() if method.containing_service.name == "QueryService"
]
QUERIES = [name for name in OFFERED if name != "RequestCapture"]
JOB = "job"
OWN_FIELDS = {
    "GetOp": {"name": "layer_0"},
    "Compare": {"base": {"model": JOB, "run": "a"}},
}


@pytest.fixture(scope="module")
def http(server, client):
    push_job(client, JOB, run="a", workers=4, labels_of=lambda w: {"k8s.io/rack": str(w // 2)})
    push_job(client, JOB, lambda w, _: scaled(LAYERS, 2 if w == 0 else 1), run="b", workers=4)
    return Http(server)


def request_for(name):
    if name in ("GetServer", "ListModels"):
        return {}
    return {"selector": {"model": JOB}, **OWN_FIELDS.get(name, {})}


def parameters_of(request):
    flat = {}
    for name, value in request.items():
        nested = value.items() if isinstance(value, dict) else None
        flat |= {f"{name}.{key}": text for key, text in nested} if nested else {name: value}
    return flat


@pytest.mark.parametrize("name", QUERIES)
def test_post_and_get_give_what_grpc_gives(http, client, name):
    request = request_for(name)
    reply = getattr(client, name)(**request)
    expected = json_format.MessageToDict(reply, preserving_proto_field_name=True)
    assert http.post(name, request).json() == expected
    assert http.query(name, **parameters_of(request)).json() == expected


@pytest.mark.parametrize("name", [name for name in QUERIES if name != "GetServer"])
def test_every_table_is_flat_and_the_same_as_rows_and_as_csv(http, name):
    parameters = parameters_of(request_for(name))
    message = http.query(name, **parameters, format="rows", table="?").error(
        400, "INVALID_ARGUMENT"
    )
    tables = message.removeprefix("table: expected one of ").split(", ")[:-1]
    assert tables
    for table in ["", *tables]:
        rows = http.query(name, **parameters, format="rows", table=table).json()
        response = http.query(name, **parameters, format="csv", table=table)
        columns = response.text().splitlines()[0].replace(".", "_").split(",")
        assert len(set(columns)) == len(columns), table
        assert len(rows) == len(response.csv())
        for row in rows:
            assert list(row) == columns
            assert not any(isinstance(cell, list | dict) for cell in row.values())


@pytest.mark.parametrize("name", sorted(set(pb.METHODS) - set(OFFERED)))
def test_nothing_that_writes_is_offered(http, name):
    assert "GetOpTable" in http.post(name, {"model": JOB}).error(404, "NOT_FOUND")


def test_rows_have_numbers_and_nulls(http, client, model):
    commit(client, [push_request(model, n, ops={"a": 30, "b": 10}) for n in range(2)])
    first, second = http.query("GetOpTable", model, exclude_idle="true", format="rows").json()
    assert first["name"] == "a"
    assert first["side"] == "SIDE_HOST"
    assert (first["occurrences"], first["self_time_us"]) == (2, 60)
    assert (first["flops"], first["is_eager"]) == (None, False)
    assert second["self_time_fraction"] == 0.25

    (summary,) = http.query("GetSummary", model, format="rows").json()
    assert (summary["steps"], summary["step_time_avg_us"]) == (2, 40)


def test_a_time_series_has_a_row_for_each_point(http, client, model):
    push_timings(client, model, [100, 300], period=MINUTE)
    rows = http.query("GetTimeSeries", model, format="rows").json()
    assert [(row["time"], row["value"]) for row in rows if row["name"] == "step_time_avg"] == [
        (f"{START - MINUTE:%FT%TZ}", 100),
        (f"{START:%FT%TZ}", 300),
    ]


def test_csv_is_the_command_lines(http, cli):
    response = http.query("GetOpTable", JOB, format="csv")
    assert response.text() == cli("top", JOB, "--format", "csv")
    assert response.headers["Content-Type"].startswith("text/csv")


def test_names_stay_text(http, client, model):
    names = ["=cmd()", "+1", "@x", 'a,"b"', "two\nlines", "<img src=x>", "层"]
    commit(client, [push_request(model, ops={name: 9 - i for i, name in enumerate(names)})])
    table = {"model": model, "exclude_idle": "true"}
    assert [row["name"] for row in http.query("GetOpTable", **table, format="rows").json()] == names
    assert [row["name"] for row in http.query("GetOpTable", **table, format="csv").csv()] == [
        "'=cmd()",
        "'+1",
        "'@x",
        'a,"b"',
        "two\\x0alines",
        "<img src=x>",
        "层",
    ]


def test_control_characters_reach_no_terminal(http, client):
    name = "m\x1b[2J\x07\u009b\u202e\r层😀"
    commit(client, [push_request(name, run=name, ops={name: 5})])
    replies = [http.query("GetOpTable", name, format=form) for form in ("json", "rows", "csv")]
    assert replies[1].json()[0]["name"] == name
    replies += [http.query("GetOpTable", name + "x"), http.get("/metrics")]
    for reply in replies:
        assert "[2J" in reply.body.decode()
        assert not set(reply.body.decode()) & set("\x1b\x07\u009b\u202e\r")


def test_a_table_has_every_page_unless_it_asks_for_one(http, client, model):
    names = [f"{n:04}" + "x" * 4000 for n in range(1200)]
    commit(client, [push_request(model, ops=dict.fromkeys(names, 1))])
    table = {"model": model, "exclude_idle": "true", "sort_by": "name"}
    assert http.query("GetOpTable", **table).json()["next_page_token"]

    whole = http.query("GetOpTable", **table, format="csv")
    assert [row["name"] for row in whole.csv()] == names
    assert "Stepscope-Next-Page-Token" not in whole.headers

    table |= {"format": "rows", "page_size": 2}
    token = http.query("GetOpTable", **table).headers["Stepscope-Next-Page-Token"]
    page = http.query("GetOpTable", **table, page_token=token).json()
    assert [row["name"] for row in page] == names[2:4]


def test_a_table_names_its_notes(http):
    assert (
        "NOTE_CODE_SLOW_WARMUP"
        in http.query("GetOpTable", JOB, format="csv").headers["Stepscope-Notes"]
    )


@pytest.mark.parametrize("spelling", ["GROUP_BY_TYPE", "type", "Type"])
def test_enums_have_short_names(http, spelling):
    rows = http.query("GetOpTable", JOB, group_by=spelling, excludeIdle="1", format="rows").json()
    assert [row["name"] for row in rows] == ["layer"]


def test_lists_maps_and_blanks(http):
    def workers(**selector):
        rows = http.query("ListWorkers", JOB, selector, format="rows").json()
        return [f"{row['run']}/{row['name']}" for row in rows]

    assert workers(run="b", workers=["w1", "w3"]) == ["b/w1", "b/w3"]
    assert workers(**{"labels.k8s.io/rack": "1"}) == ["a/w2", "a/w3"]
    assert len(workers(run="", workers="", start_time="")) == 8


@pytest.mark.parametrize(
    "spell",
    [
        lambda time: f"{time:%FT%T}.000Z",
        lambda time: time.astimezone(timezone(timedelta(hours=2))).isoformat(),
        lambda time: int(time.timestamp()),
        lambda time: int(time.timestamp()) * 1000,
    ],
    ids=["grafana", "offset", "seconds", "milliseconds"],
)
def test_times(http, spell):
    # Not escaped, as when a dashboard fills in a variable.
    start = spell(START + timedelta(seconds=29))
    steps = http.get(f"/api/v1/ListSteps?selector.model={JOB}&selector.start_time={start}").json()
    assert {row["step"] for row in steps["steps"]} == {"29", "30"}


@pytest.mark.parametrize(("start", "steps"), [("now-2h", 0), ("now-1d", 248), ("now-1w", 248)])
def test_relative_times(http, start, steps):
    selector = {"start_time": start, "end_time": "now"}
    assert len(http.query("ListSteps", JOB, selector, format="rows").json()) == steps


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ("model=m", "selector.model"),
        ("selector=m", "no parameter"),
        ("selector.model.x=m", "no parameter"),
        ("selector.labels=a", "selector.labels.KEY"),
        ("sort_by=size", "self_time, total_time"),
        ("page_size=-1", "page_size: expected a whole number"),
        ("cdf_cutoff=nan", "cdf_cutoff: expected a number"),
        ("exclude_idle", "true or false"),
        ("selector.start_time=yesterday", "now-6h"),
        ("selector.start_time=infinite-future", "now-6h"),
        ("selector.run=a&selector.run=b", "twice"),
        ("selector.run=%ff", "UTF-8"),
        ("format=xml", "json, rows, csv"),
        ("table=rows", "format=rows"),
        ("name_filter=(", "name_filter"),
    ],
)
def test_bad_parameters(http, parameters, cause):
    response = http.get(f"/api/v1/GetOpTable?selector.model={JOB}&{parameters}")
    assert cause in response.error(400, "INVALID_ARGUMENT")


@pytest.mark.parametrize(
    "body",
    [b"{", b'{"selectr": {}}', b"[]", b"\xff", b"[" * 100_000, b'{"selector":' * 100_000],
    ids=range(6),
)
def test_bad_bodies(http, body):
    response = http.request("POST", "/api/v1/GetSummary", body)
    assert "GetSummaryRequest" in response.error(400, "INVALID_ARGUMENT")


def test_bodies_as_clients_send_them(http):
    expected = http.query("ListRuns", JOB).json()
    body = json.dumps({"selector": {"model": JOB}}).encode()
    for sent, headers in [
        (b"\xef\xbb\xbf" + body + b"\r\n", {}),
        (body + b" " * 10_000, {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(body), {"Content-Encoding": "gzip"}),
        (iter([body[:5], body[5:]]), {}),
        (body, {"Expect": "100-continue"}),
    ]:
        assert http.request("POST", "/api/v1/ListRuns", sent, headers).json() == expected
    assert http.request("POST", f"/api/v1/ListRuns?selector.model={JOB}").json() == expected


def test_errors(http):
    assert f"nearest: {JOB}" in http.query("GetSummary", "jab").error(404, "NOT_FOUND")
    assert "required" in http.query("GetSummary").error(400, "INVALID_ARGUMENT")
    assert "/nowhere" in http.get("/nowhere").error(404, "NOT_FOUND")
    refused = http.request("DELETE", "/api/v1/ListModels")
    assert "DELETE" in refused.error(405, "UNIMPLEMENTED")
    assert refused.headers["Allow"] == "GET, HEAD, POST"


def test_responses_are_compressed_on_request(http):
    path = f"/api/v1/ListSteps?selector.model={JOB}"
    packed = http.get(path, {"Accept-Encoding": "br, gzip;q=0.5"})
    assert packed.headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(packed.body) == http.get(path).body
    assert "Content-Encoding" not in http.get(path, {"Accept-Encoding": "gzip;q=0"}).headers


def test_pprof_is_the_command_lines(http, cli, tmp_path):
    cli("export", JOB, "--format", "pprof", "--run", "a", "--no-idle", "-o", tmp_path / "a.pb.gz")
    served = http.get(f"/pprof?selector.model={JOB}&selector.run=a&exclude_idle=true").body
    assert served == (tmp_path / "a.pb.gz").read_bytes()
    assert b"layer_5" in gzip.decompress(served)
