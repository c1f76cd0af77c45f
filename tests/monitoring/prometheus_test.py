"""Real Prometheus, with the files of deploy/, scrapes a real server."""

import json
import math
import re
import shutil
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from tests.e2e.harness.heartbeats import Job
from tests.e2e.harness.http_client import Http
from tests.e2e.harness.jobs import LAYERS, START, push_job, scaled
from tests.e2e.harness.programs import output, run
from tests.e2e.harness.steps import commit, push_request
from tests.support import pb
from tests.support.paths import ROOT
from tests.support.process import Process, free_port, wait_until

FILES = ROOT / "deploy/prometheus"
PROMTOOL = ROOT / "tests/monitoring/promtool"
DASHBOARD = json.loads((ROOT / "deploy/grafana/stepscope.json").read_text())
QUERIES = {
    f"{panel['title']} {panel['type']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}
VARIABLES = {"$model": "job", "$run": ".*", "$instance": ".*", "$__rate_interval": "1m"}
ODD_NAME = 'odd "name"\\\n层'


class Prometheus(Process):
    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        super().__init__(
            [
                "prometheus",
                f"--config.file={folder}/prometheus.yml",
                f"--storage.tsdb.path={folder}/data",
                f"--web.listen-address={address}",
            ]
        )
        self._http = Http(SimpleNamespace(http_address=address))

    def ready(self):
        return "ready to receive web requests" in self.logs

    def ask(self, path, **parameters):
        return self._http.get(f"/api/v1/{path}?{urlencode(parameters)}").json()["data"]

    def query(self, expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        return self.ask("query", query=expression)["result"]


def work(client):
    """Makes each of the server's counters rise."""
    client.push_all([push_request(ODD_NAME, stream_id=""), pb.PushRequest()])
    client.ListModels()


@pytest.fixture(scope="module")
def job(client):
    def ops_of(worker, _):
        return scaled(LAYERS, 1.5 if worker == 2 else 1)

    push_job(client, "job", ops_of, workers=8, synchronous=True, peak_of=lambda _: 1 << 30)
    timings = [{"step": n, "duration_us": 15_000, "examples": 30, "time": START} for n in range(9)]
    commit(
        client,
        [pb.PushRequest(source={"model": "job", "worker": "w0"}, timings={"steps": timings})],
    )
    hung, finished = Job(client, "ranks", run="hung"), Job(client, "ranks", run="finished")
    hung.stall(2, "read_shard data.py 41")
    hung.each(hung.wait, but=[2])
    finished.each(finished.end, "finished")
    work(client)


@pytest.fixture(scope="module")
def prometheus(server, client, job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(FILES / "alerts.yml", folder)
    config = (FILES / "prometheus.yml").read_text()
    config = config.replace("127.0.0.1:7421", server.http_address).replace("15s", "500ms")
    assert server.http_address in config
    (folder / "prometheus.yml").write_text(config)
    with Prometheus(folder) as prometheus:
        wait_until(lambda: prometheus.query("up == 1"), "a scrape")
        work(client)
        wait_until(lambda: prometheus.query("increase(stepscope_pushes_total[1m]) > 0"), "a rise")
        wait_until(
            lambda: prometheus.query(
                'increase(stepscope_requests_total{method="ListModels"}[1m]) > 0'
            ),
            "a rise",
        )
        yield prometheus


@pytest.mark.parametrize(
    "command",
    ["check config prometheus.yml", "check rules alerts.yml", "test rules alerts_test.yml"],
)
def test_promtool_accepts_the_files(command):
    result = run(PROMTOOL, *command.split(), cwd=FILES)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_rule_test():
    alerts = set(re.findall(r"alert: (\w+)", (FILES / "alerts.yml").read_text()))
    assert alerts == set(re.findall(r'alertname="(\w+)"', (FILES / "alerts_test.yml").read_text()))


def test_promtool_accepts_the_metrics(server, job):
    text = Http(server).get("/metrics").text()
    assert "stepscope_run_straggler_slowdown_ratio{" in text
    assert output(run(PROMTOOL, "check", "metrics", input=text)) == ""


def test_the_manual_lists_every_metric(server, job):
    served = set(re.findall(r"# TYPE (\w+)", Http(server).get("/metrics").text()))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert served == set(re.findall(r"`((?:stepscope|process)_\w+)", manual))


@pytest.mark.parametrize("expression", QUERIES.values(), ids=QUERIES)
def test_every_query_of_the_dashboard_gives_data(prometheus, expression):
    values = [float(series["value"][1]) for series in prometheus.query(expression)]
    assert values
    assert all(map(math.isfinite, values))


def test_the_dashboards_variables_have_values(prometheus, server):
    values = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            values[variable["name"]] = {
                found["metric"][label] for found in prometheus.query(series)
            }
    assert values == {
        "model": {"job", "ranks", ODD_NAME},
        "run": {"default"},
        "instance": {server.http_address},
    }


def test_every_series_that_an_alert_reads_exists(prometheus):
    rules = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    selectors = {
        selector
        for rule in rules
        for selector in re.findall(
            r"\b(?:stepscope_\w+|process_\w+|up)(?:\{[^}~]*\})?", rule["query"]
        )
    }
    assert len(selectors) >= len(rules) > 0
    assert [selector for selector in selectors if not prometheus.query(selector)] == []


def test_only_the_straggler_and_the_hang_set_off_alerts(prometheus):
    def of_runs():
        return [a["labels"] for a in prometheus.ask("alerts")["alerts"] if "run" in a["labels"]]

    wait_until(lambda: len(of_runs()) >= 2, "two alerts")
    assert {(each["alertname"], each["run"], each.get("worker")) for each in of_runs()} == {
        ("StepscopeStraggler", "default", "w2"),
        ("StepscopeRunHung", "hung", None),
    }
