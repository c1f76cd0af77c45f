import json
import re

import pytest

from harness import run_script
from stepscope._launch import find_run, process_start_ns
from stepscope._launcher import Place, find_place
from stepscope._log import Warnings

SLURM = {"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "77"}
TORCHRUN = {"RANK": "11", "WORLD_SIZE": "16", "TORCHELASTIC_RUN_ID": "none"}
NEW = r"\d{8}-\d{6}-[0-9a-f]{4}"
# No framework links these ranks, and they are on several hosts.
SHARED = "launch-[0-9a-f]{12}"


def tf_config(role, index):
    cluster = {"ps": ["p"], "worker": ["a", "b"], "chief": ["c"]}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})}


@pytest.mark.parametrize(
    ("variables", "place", "run"),
    [
        ({}, Place(0, 1), NEW),
        (TORCHRUN, Place(11, 16), NEW),
        ({**TORCHRUN, "TORCHELASTIC_RUN_ID": "job"}, Place(11, 16), "job"),
        (SLURM, Place(1, 2), "77"),
        ({**SLURM, **TORCHRUN}, Place(11, 16), "77"),
        ({**SLURM, **TORCHRUN, "TORCHELASTIC_RUN_ID": "101"}, Place(11, 16), "77"),
        ({**TORCHRUN, "MASTER_ADDR": "node-7"}, Place(11, 16), SHARED),
        ({"PMI_RANK": "2", "PMI_SIZE": "4"}, Place(2, 4), NEW),
        ({**SLURM, "RANK": "-1", "STEPSCOPE_RUN": "mine"}, Place(1, 2), "mine"),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, Place(3, 4), NEW),
        (tf_config("chief", 0), Place(0, 4, "chief"), SHARED),
        (tf_config("worker", 1), Place(2, 4, "worker"), SHARED),
        (tf_config("ps", 0), Place(3, 4, "ps"), SHARED),
        (tf_config("evaluator", 0), Place(4, 5, "evaluator"), SHARED),
    ],
)
def test_the_launcher_says_who_this_is(monkeypatch, warnings, model, variables, place, run):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (find_place(Warnings()), warnings()) == (place, [])
    assert re.fullmatch(run, find_run(model, place))


def test_each_launch_is_a_run_that_its_ranks_share(monkeypatch, server, client, model):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1, 1, 0):
        monkeypatch.setenv("RANK", str(rank))
        run_script(f"import stepscope; stepscope.Pusher({model!r}).push_timing(0, 1)", server)
    assert [run.workers for run in client.runs(model)] == [2, 2]


def test_processes_that_start_in_one_tick_differ_in_their_start():
    starts_us = {process_start_ns() // 1000 for _ in range(100)}
    assert len(starts_us) > 90 and max(starts_us) - min(starts_us) < 1e6


@pytest.mark.parametrize("name", ["RANK", "TF_CONFIG"])
def test_a_malformed_variable_is_named_and_passed_over(monkeypatch, warnings, name):
    monkeypatch.setenv(name, "{oops")
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert find_place(Warnings()).rank == 1
    [warning] = warnings()
    assert name in warning


def test_the_server_learns_it(monkeypatch, server, client, model, make_pusher):
    for name, value in {**SLURM, "STEPSCOPE_SERVER": server.address}.items():
        monkeypatch.setenv(name, value)
    pusher = make_pusher(server=None)
    pusher.push_timing(0, 0.1)
    assert pusher.flush(60)
    [worker] = client.workers(model)
    assert (worker.run, worker.name, worker.labels["world_size"]) == ("77", "rank-1", "2")
