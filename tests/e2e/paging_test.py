"""Pages neither overlap nor leave gaps while steps arrive."""

import itertools
import threading

import grpc
import pytest

from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import START, Op, steps_payload
from tests.e2e.harness.programs import Cli
from tests.e2e.harness.steps import HOUR, commit, push_request, refusal
from tests.support import pb
from tests.support.database import Postgres

NAMES = [f"op{n}" for n in range(8)]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as database:
        yield database


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return tmp_path if request.param == "sqlite" else request.getfixturevalue("database").url


def push_ops(client, model, names, scale, time, run="new"):
    """Two steps of a worker for each name. The first name is the slowest, and runs first."""
    ops = [Op(name, scale * (len(names) - i), kernel=f"{name}_k") for i, name in enumerate(names)]
    requests = []
    for index, name in enumerate(names):
        source = {"model": model, "run": run, "worker": name}
        payload = steps_payload([*ops, Op(names[0], scale * 100 * (len(names) - index))])
        requests += [pb.PushRequest(source=source, time=time, steps=payload)] * 2
    commit(client, requests)


def push_costs(client, model, names):
    costs = {"node": [{"name": name, "id": i} for i, name in enumerate(names)]}
    graph = {"node": [{"name": name, "op": "NoOp"} for name in NAMES]}
    source = {"model": model, "run": "new", "worker": names[0]}
    commit(client, [pb.PushRequest(source=source, graph=graph, run_metadata={"cost_graph": costs})])


def fill(client, model):
    push_ops(client, model, NAMES, 1, START, run="base")
    push_ops(client, model, NAMES, 10, START)
    push_costs(client, model, NAMES[2:])


def upset(client, model):
    """Turns every order round."""
    push_ops(client, model, NAMES[::-1], 1000, START - HOUR)
    push_costs(client, model, NAMES)


# The method, its rows and more of its request.
TABLES = {
    "ops": ("GetOpTable", "rows", {}),
    "workers": ("GetOpTable", "rows", {"group_by": pb.GROUP_BY_WORKER, "side": pb.SIDE_HOST}),
    "kernels": ("GetKernelTable", "rows", {}),
    "outputs": ("ListOutputs", "ops", {}),
    "changes": ("Compare", "rows", {"base": {"run": "base"}}),
    "costs": ("GetOpPerformance", "op_performance", {}),
}


def ask(client, model, table, **paging):
    method, rows, fields = TABLES[table]
    page = getattr(client, method)(selector={"model": model, "run": "new"}, **fields, **paging)
    return list(getattr(page, rows)), page.next_page_token


def rest(client, model, table, token):
    rows = []
    while token:
        page, token = ask(client, model, table, page_size=2, page_token=token)
        rows += page
    return rows


def first_pages(client, model):
    return {table: ask(client, model, table, page_size=3) for table in TABLES}


def test_the_pages_of_every_table_are_of_one_moment(serve, store, model):
    _, client = serve(store=store)
    fill(client, model)
    whole = {table: ask(client, model, table)[0] for table in TABLES}
    first = first_pages(client, model)
    upset(client, model)
    for table, (rows, token) in first.items():
        assert token, table
        assert rows + rest(client, model, table, token) == whole[table], table


def test_without_its_snapshot_a_table_goes_on_only_if_its_pages_fit(serve, store, model):
    server, client = serve(store=store)
    fill(client, model)
    first = first_pages(client, model)
    assert server.stop() == 0
    server, client = serve(store=store)
    for table, (rows, token) in first.items():
        assert rows + rest(client, model, table, token) == ask(client, model, table)[0], table

    upset(client, model)
    for table, (_, token) in first.items():
        message = refusal(grpc.StatusCode.ABORTED, ask, client, model, table, page_token=token)
        assert "start again" in message
    reply = Http(server).query("GetOpTable", model, {"run": "new"}, page_token=first["ops"][1])
    assert "start again" in reply.error(409, "ABORTED")


@pytest.mark.parametrize("listing", ["models", "runs", "workers"])
def test_a_listing_goes_on_after_its_last_name(serve, store, model, listing):
    _, client = serve(store=store)

    def source(name):
        return {
            "models": {"model": f"{model}-{name}", "run": "r"},
            "runs": {"model": model, "run": name},
            # "b" comes before "b c" and "b-", whatever their workers are called.
            "workers": {"model": model, "run": name, "worker": f"z{name}"},
        }[listing]

    def push(*names):
        commit(client, [push_request(**source(name)) for name in names])

    def page(token, size=1):
        selector = {} if listing == "models" else {"selector": {"model": model}}
        method = getattr(client, f"List{listing.title()}")
        reply = method(**selector, page_size=size, page_token=token)
        names = [row.name for row in getattr(reply, listing)]
        # Other tests' models share the database.
        own = [name for name in names if selector or name.startswith(f"{model}-")]
        return own, reply.next_page_token

    push("b", "b c", "b-", "d", "é")
    expected, _ = page("", size=0)
    names, token = [], ""
    while True:
        more, token = page(token)
        names += more
        if more and len(names) == 1:
            push("a", "aa")
        if more and len(names) == 3:
            for name in ("a", "aa", "b", "b-"):
                client.DeleteRun(model=source(name)["model"], run=source(name)["run"])
        if not token:
            break
    assert names == expected
    assert len(names) == 5


def test_a_joined_table_has_each_row_once_while_steps_arrive(serve, model):
    server, client = serve()
    # Three replies' worth.
    names = [f"{n:04}" + "x" * 4000 for n in range(2200)]
    ops = dict.fromkeys(names, 1)
    commit(client, [push_request(model, n, run=run, ops=ops) for run in "ab" for n in range(2)])
    done = threading.Event()

    def move_last_rows_to_the_top():
        for number in itertools.count(2):
            if done.is_set():
                return
            ops = {names[-number % len(names)]: 1000 * number}
            commit(client, [push_request(model, number, run="b", ops=ops)])

    http, cli = Http(server), Cli(server.address)
    pusher = threading.Thread(target=move_last_rows_to_the_top)
    pusher.start()
    try:
        tables = [
            http.query("GetOpTable", model, exclude_idle="true", format="csv").csv(),
            http.query("Compare", model, {"run": "b"}, **{"base.run": "a"}, format="csv").csv(),
            cli.json("diff", model, "--base", "a", "--run", "b")["rows"],
        ]
    finally:
        done.set()
        pusher.join()
    for rows in tables:
        assert sorted(row["name"][:4] for row in rows) == [name[:4] for name in names]
