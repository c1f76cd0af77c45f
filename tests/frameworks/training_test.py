"""Runs the examples, and checks their tables against what their models must do in a step."""

import json
import sys

import pytest

from tests.support.paths import ROOT
from tests.support.process import free_port


def types(client, model, **selection):
    table = client.op_table(model, group_by="type", exclude_idle=True, **selection)
    return table.steps, {row.name: row for row in table.rows}


def calls_per_step(client, model, *words, **selection):
    """Of the op types that hold any of the words: TensorFlow renames what it fuses."""
    steps, rows = types(client, model, **selection)
    return (
        sum(row.occurrences for name, row in rows.items() if any(w in name for w in words)) / steps
    )


def check_steps(client, model, count, examples, **selection):
    """Every step is timed once, and tracing begins after warm-up. Returns the traced steps."""
    rows = client.steps(model, **selection).steps
    assert sorted(row.step for row in rows) == list(range(count))
    assert {row.examples for row in rows} == {examples}
    traced = sorted(row.step for row in rows if row.breakdown)
    assert traced[0] == 5 and len(traced) >= 2
    summary = client.summary(model, **selection)
    assert (summary.steps, summary.timed_steps) == (len(traced), count)
    assert summary.breakdown.compute_us > 0
    assert "no_step_markers" not in [note.code for note in summary.notes]
    return traced


@pytest.mark.parametrize(
    ("backend", "convolution"),
    [("tensorflow", "Conv2DBackpropFilter"), ("torch", "aten::conv2d"), ("jax", None)],
)
def test_keras(example, client, backend, convolution):
    example("keras_fit.py", KERAS_BACKEND=backend, STEPSCOPE_RUN=backend)
    check_steps(client, "keras-convnet", 3 * 16, 32, run=backend)
    if convolution:
        assert calls_per_step(client, "keras-convnet", convolution, run=backend) == 1
    else:
        # Forward, and the gradient of the filter.
        assert calls_per_step(client, "keras-convnet", "conv", run=backend) >= 2
    if backend == "tensorflow":
        # Seen only at the verbose level of tracing.
        assert "ReadVariableOp" in types(client, "keras-convnet", run=backend)[1]


def test_tensorflow_loop(example, client):
    example("tensorflow_loop.py")
    check_steps(client, "tensorflow-mlp", 50, 128)
    # Two forward, two for the weights' gradients, and one for the hidden layer's.
    assert calls_per_step(client, "tensorflow-mlp", "MatMul") == 5
    assert calls_per_step(client, "tensorflow-mlp", "AssignSubVariableOp") == 2


def test_tensorflow_session(example, client):
    example("tensorflow_session.py", has_own_profiler=True)
    check_steps(client, "tensorflow-session", 50, 128, run="hook")
    assert client.summary("tensorflow-session", run="plain").steps == 4
    for run in ("hook", "plain"):
        assert calls_per_step(client, "tensorflow-session", "MatMul", run=run) == 2
        assert client.summary("tensorflow-session", run=run).ops_defined > 20
        table = client.op_table("tensorflow-session", name_filter="^project$", run=run)
        assert table.rows[0].flops == table.steps * 2 * 128 * 256 * 64


def test_jax(example, client):
    example("jax_loop.py")
    check_steps(client, "jax-mlp", 50, 128)
    # The example never waits for its results, yet each trace holds one whole step.
    table = client.op_table("jax-mlp", exclude_idle=True)
    # Whether there is a wait for input, or a row of work on other threads, is down to timing.
    ops = [row for row in table.rows if row.kind == "compute" and "(async)" not in row.name]
    assert {row.occurrences for row in ops} == {table.steps}
    assert client.summary("jax-mlp").flops_per_step >= 2 * 128 * 512 * (2 * 256 + 3 * 64)


def test_torch_loop(example, client):
    example("torch_loop.py", "--run", "plain")
    check_steps(client, "torch-mlp", 3 * 20, 128, run="plain")
    steps, rows = types(client, "torch-mlp", run="plain")
    assert rows["aten::addmm"].occurrences == 2 * steps
    assert rows["aten::addmm"].flops == pytest.approx(steps * 2 * 128 * 512 * (256 + 10), rel=0.01)
    assert rows["Optimizer.step"].occurrences == steps

    output = example("query.py", "torch-mlp")
    assert "median step" in output and "self_time_per_step_us" in output


def test_torch_profiler(example, client):
    example("torch_profiler.py")
    check_steps(client, "torch-convnet", 50, 32)
    steps, rows = types(client, "torch-convnet")
    assert rows["aten::conv2d"].occurrences == steps
    assert (rows["enumerate(DataLoader)"].kind, rows["enumerate(DataLoader)"].occurrences) == (
        "input",
        steps,
    )


def test_a_slow_data_loader_is_called_input_bound(example, cli):
    example("torch_loop.py", "--run", "slow", "--load-delay", 0.15, "--trace-every", 4)
    reply = json.loads(cli("doctor", "torch-mlp", "--run", "slow", "--format", "json"))
    assert reply["findings"][0]["kind"] == "FINDING_KIND_INPUT_BOUND"
    assert reply["findings"][0]["step_fraction"] > 0.5


@pytest.fixture
def torchrun(run):
    def torchrun(name, *arguments):
        run(
            *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2),
            *("--master-addr", "127.0.0.1", "--master-port", free_port(), "--rdzv-id", name),
            *(ROOT / "examples/torch_ddp.py", *arguments),
            GLOO_SOCKET_IFNAME="lo",
        )

    return torchrun


def test_ddp_ranks_trace_the_same_steps(torchrun, client):
    # A wide budget, so that a short job outlasts the two opening traces.
    torchrun("healthy", "--steps", 800, "--overhead", 0.2)
    workers = client.workers("torch-ddp", run="healthy")
    assert [(w.name, w.labels["world_size"]) for w in workers] == [("rank-0", "2"), ("rank-1", "2")]
    first, second = (
        check_steps(client, "torch-ddp", 800, 512, run="healthy", workers=[worker.name])
        for worker in workers
    )
    assert first == second and len(first) > 2
    steps, rows = types(client, "torch-ddp", run="healthy")
    assert rows["gloo:all_reduce"].kind == "communication"
    assert rows["aten::addmm"].occurrences == 2 * steps


@pytest.mark.parametrize("rank", [0, 1])
def test_the_rank_with_extra_work_is_named(torchrun, cli, rank):
    name = f"slow-{rank}"
    torchrun(name, "--steps", 65, "--trace-every", 6, "--slow-rank", rank)
    reply = json.loads(cli("stragglers", "torch-ddp", "--run", name, "--format", "json"))
    [straggler] = reply["stragglers"]
    assert straggler["worker"] == f"rank-{rank}"
    assert straggler["ops"][0]["name"] == "aten::sort"
