"""Unchanged scripts get their own step counts, their own results and the right verdict."""

import re

import pytest

from tests.unchanged.conftest import SCRIPTS

PLAIN = SCRIPTS / "plain.py"
BATCH = 8

pytestmark = pytest.mark.tried_twice


def steps_of(client, model):
    return sorted(client.steps(model).steps, key=lambda step: step.step)


def phases_of(client, model):
    return {each.name: each.time_us / 1e6 for each in client.summary(model).wall_time.phases}


def top_layer(ended):
    return re.search(r"TOP LAYERS TIME SHARE (\S+)", ended.verdict)[1]


def test_a_plain_loop_with_a_slow_loader(folder):
    ended = folder.run_both_ways("python", PLAIN, "slow_loader")
    assert re.match(r"stepscope: plain, run \S+: 60 steps, finished ", ended.verdict)
    assert re.search(r"The job is input-bound.* Next: ", ended.verdict)
    assert top_layer(ended) == "wide"
    with folder.open_again(ended) as client:
        summary = client.summary("plain", skip_warmup=True)
        wall = summary.wall_time
        # The script's stopwatch also has the time of tracing.
        step_s = summary.step_time.avg_us / 1e6 + phases_of(client, "plain")["(profiling)"] / 59
        assert step_s == pytest.approx(ended.report["step_s"], rel=0.05)
        assert wall.input_us / 59e6 == pytest.approx(ended.report["input_s"], rel=0.1)
        assert summary.examples_per_second == pytest.approx(BATCH * 1e6 / summary.step_time.avg_us)
        [worker] = client.workers("plain")
        assert worker.labels["program"] == "plain.py"
        assert worker.labels["torch"].startswith("2.")
        assert "slow_loader" not in repr(worker.labels)


def test_accumulation_and_a_scaler_that_skips_steps(folder):
    ended = folder.run_both_ways("python", PLAIN, "accumulation")
    assert ended.report["skipped"] > 0
    assert ": 30 steps, finished" in ended.verdict
    with folder.open_again(ended) as client:
        assert {step.examples for step in steps_of(client, "plain")[1:]} == {4 * BATCH}


def test_two_optimizers_make_one_step(folder):
    ended = folder.run_both_ways("python", PLAIN, "two_optimizers")
    assert ": 40 steps, finished" in ended.verdict
    with folder.open_again(ended) as client:
        table = client.op_table("plain", skip_warmup=True)
        calls = {row.name: row.occurrences for row in table.rows}
        assert calls["Optimizer.step#SGD.step"] == calls["Optimizer.step#Adam.step"] == table.steps
        assert "(unfinished steps)" not in phases_of(client, "plain")


def test_validation_lies_between_steps(folder):
    ended = folder.run("python", PLAIN, "validation")
    assert ": 60 steps, finished" in ended.verdict
    assert re.search(r"every 5th.* in `validate` \(plain\.py", ended.verdict)
    with folder.open_again(ended) as client:
        table = client.op_table("plain")
        assert table.steps >= 4
        assert not any("erfc" in row.name for row in table.rows)
        assert phases_of(client, "plain")["after training"] > 3 * 0.05


def test_a_model_can_be_saved_and_exported_between_steps(folder):
    ended = folder.run_both_ways("python", PLAIN, "exports")
    assert ": 16 steps, finished" in ended.verdict


def test_a_validation_that_looks_like_training_is_not_traced_whole(folder):
    ended = folder.run("python", PLAIN, "careless_validation")
    with folder.open_again(ended) as client:
        table = client.op_table("plain")
        assert table.steps >= 2
        assert not any("erfc" in row.name for row in table.rows)


def test_a_teacher_is_part_of_the_step(folder):
    ended = folder.run("python", PLAIN, "teacher")
    assert ": 30 steps, finished" in ended.verdict
    with folder.open_again(ended) as client:
        table = client.op_table("plain")
        [softplus] = [row for row in table.rows if row.name == "aten::softplus"]
        assert softplus.occurrences == table.steps >= 4


def test_compiled_code_is_compiled_no_more_often(folder):
    ended = folder.run_both_ways("python", PLAIN, "compiled")
    assert ended.report["graphs"] > 0
    assert ": 60 steps, finished" in ended.verdict


def test_a_loop_without_modules_is_timed(folder):
    assert ": 30 steps, finished Step time" in folder.run("python", PLAIN, "no_module").verdict


def test_two_ranks_under_torchrun(folder):
    launch = ("python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    ended = folder.run_both_ways(*launch, "--nproc-per-node=2", PLAIN, "ranks")
    assert ": 60 steps on each of 2 workers, finished" in ended.verdict
    assert re.search(r"loop of rank-1 does other work.* in `read_shard`", ended.verdict)
    assert "Worker rank-0" not in ended.verdict


def test_trainer(folder):
    command = ("python", SCRIPTS / "trainer_fit.py", "out")
    ended = folder.run_both_ways(*command)
    assert f": {ended.report['steps']} steps, finished" in ended.verdict
    assert "The job is input-bound" in ended.verdict
    assert top_layer(ended).startswith(("transformer/", "lm_head"))
    resumed = folder.run(*command, "resume", "own_hook")
    assert re.match(r"stepscope: named-by-script, run \S+: 15 steps", resumed.verdict)
    assert resumed.verdict.count("stepscope:") == 1
    with folder.open_again(ended) as client:
        steps = steps_of(client, "trainer_fit")
        assert [step.step for step in steps] == list(range(1, 41))
        assert {(step.examples, step.tokens) for step in steps} == {(8, 8 * 16)}
        phases = phases_of(client, "trainer_fit")
        # At steps 15, 30 and 40, ten texts of 30 ms each.
        assert 0.9 < phases["evaluation"] < 3
        assert phases["checkpoint"] > 0
        assert [step.step for step in steps_of(client, "named-by-script")] == list(range(26, 41))


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning(folder, package):
    run = folder.run_both_ways if "." in package else folder.run
    ended = run("python", SCRIPTS / "lightning_fit.py", "out", package)
    assert f": {ended.report['steps']} steps, finished" in ended.verdict
    assert "The job is input-bound" in ended.verdict
    assert top_layer(ended) == "net/wide"
    with folder.open_again(ended) as client:
        steps = steps_of(client, "lightning_fit")
        assert [(step.step, step.examples) for step in steps] == [(i, 16) for i in range(40)]
        phases = phases_of(client, "lightning_fit")
        assert 0.6 < phases["validation"] < 1.5
        assert phases["checkpoint"] > 0


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_keras(folder, backend):
    run = folder.run_both_ways if backend == "tensorflow" else folder.run
    ended = run("python", SCRIPTS / "keras_fit.py", KERAS_BACKEND=backend)
    assert f": {ended.report['steps']} steps, finished" in ended.verdict
    # Keras does not tell PyTorch its layers' names, so there the verdict goes by ops.
    top = (
        "LAYERS TIME SHARE sequential/wide" if backend == "tensorflow" else "OPS TIME SHARE aten::"
    )
    assert f"TOP {top}" in ended.verdict
    with folder.open_again(ended) as client:
        assert sum(step.examples for step in steps_of(client, "keras_fit")) == 2 * 900


@pytest.mark.parametrize("script", ["plain.py", "jax_loop.py"])
def test_a_script_with_a_hook_is_counted_once(folder, script):
    ended = folder.run("python", SCRIPTS / script, "own_hook")
    assert re.match(r"stepscope: named-by-script, run \S+: 30 steps, finished", ended.verdict)
    with folder.open_again(ended) as client:
        assert [model.name for model in client.models()] == ["named-by-script"]


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ((SCRIPTS / "jax_loop.py",), "a JAX or TensorFlow loop.* with profiler.step"),
        ((PLAIN, "inference"), "No optimizer of `torch.optim`.* with profiler.step"),
        (("-c", "pass"), "imported none of"),
        (("-S", "-c", "pass"), "no Python on this host that has the stepscope package"),
    ],
)
def test_no_steps_are_explained(folder, arguments, why):
    ended = folder.run("python", *arguments)
    assert ended.status == 0
    assert re.match(f"stepscope: no steps were found. .*{why}", ended.verdict)
