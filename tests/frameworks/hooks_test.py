"""What the examples do not show: the frameworks' own tables, and jobs that go wrong."""

import json
import math
import os
import re
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepscope
from stepscope import _quiet
from tests.support.process import free_port


@pytest.fixture
def script(run):
    return lambda source, **variables: run(
        sys.executable, "-c", textwrap.dedent(source), **variables
    )


def test_rows_agree_with_key_averages(script, client):
    output = script(
        """
        import json, torch, stepscope
        model = torch.nn.Linear(64, 64)
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=1),
            on_trace_ready=stepscope.torch.TraceHandler("own-schedule"),
        ) as profile:
            for _ in range(5):
                model(torch.ones(8, 64)).sum().backward()
                profile.step()
        rows = [row for row in profile.key_averages() if row.key.startswith("aten::")]
        print(json.dumps({row.key: [row.count, row.self_cpu_time_total] for row in rows}))
        """
    )
    table = client.op_table("own-schedule", name_filter="^aten::")
    assert table.steps == 3
    assert {row.name: [row.occurrences, row.self_time_us] for row in table.rows} == {
        name: pytest.approx(figures, abs=0.1) for name, figures in json.loads(output).items()
    }


def test_the_jobs_own_torch_profiler_is_left_alone(script, client):
    output = script(
        """
        import logging, sys, torch, stepscope
        logging.basicConfig(stream=sys.stdout)
        profiler = stepscope.Profiler("two-profilers", warmup_steps=0, trace_every=1)
        with torch.profiler.profile() as own:
            for _ in range(3):
                with profiler.step():
                    torch.ones(4).neg()
        assert [row.count for row in own.key_averages() if row.key == "aten::neg"] == [3]
        with profiler.step():
            torch.ones(4).neg()
        """,
        has_own_profiler=True,
    )
    assert output.count("another torch profiler is running") == 1
    summary = client.summary("two-profilers")
    assert (summary.steps, summary.timed_steps) == (1, 4)


@pytest.mark.parametrize(
    "setup, work, own",
    [
        ("import torch", "torch.ones(4).neg()", "torch.profiler.profile()"),
        ("import tensorflow as tf", "tf.tanh(1.0)", "tf.profiler.experimental.Profile(folder)"),
        ("import jax", "jax.numpy.tanh(ones).block_until_ready()", "jax.profiler.trace(folder)"),
    ],
    ids=["torch", "tensorflow", "jax"],
)
def test_a_trace_gives_way_to_the_jobs_own(script, client, tmp_path, setup, work, own):
    script(
        f"""
        {setup}
        import numpy, stepscope
        folder, ones = {str(tmp_path)!r}, numpy.ones((64, 64))
        profiler = stepscope.Profiler({setup!r}, warmup_steps=1, trace_every=1)
        kept = {work}
        for step in range(4):
            with profiler.step():
                if step == 2:
                    with {own}:
                        {work}
                {work}
        """,
        has_own_profiler=True,
    )
    summary = client.summary(setup)
    assert (summary.steps, summary.timed_steps) == (2, 4)


def test_no_trace_starts_while_the_jobs_torch_profiler_waits_or_warms_up(script, client):
    script(
        """
        import logging, sys, torch, stepscope
        logging.basicConfig(stream=sys.stdout)
        profiler = stepscope.Profiler("scheduled", warmup_steps=0, trace_every=1)
        counts = []
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=2),
            on_trace_ready=lambda own: counts.extend(
                row.count for row in own.key_averages() if row.key == "aten::neg"
            ),
        ) as own:
            for _ in range(10):
                with profiler.step():
                    torch.ones(4).neg()
                    own.step()
        assert counts == [3, 3], counts
        """,
        has_own_profiler=True,
    )
    summary = client.summary("scheduled")
    assert (summary.steps, summary.timed_steps) == (0, 10)


def test_keras_with_data_of_unknown_length_and_after_a_failed_fit(script, client):
    script(
        """
        import keras, tensorflow as tf, stepscope

        class Fail(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                raise KeyboardInterrupt

        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        data = tf.data.Dataset.from_tensors((tf.ones((2, 4)), tf.ones((2, 1)))).repeat(5)
        data = data.filter(lambda *_: True)

        def hook(name):
            return stepscope.keras.Callback(name, warmup_steps=0, trace_every=2)

        try:
            model.fit(data, callbacks=[hook("failed-fit"), Fail()], verbose=0)
        except KeyboardInterrupt:
            pass
        model.fit(data, callbacks=[hook("unknown-length")], verbose=0)
        """,
        KERAS_BACKEND="tensorflow",
    )
    summary = client.summary("unknown-length")
    assert (summary.steps, summary.timed_steps) == (3, 5)


@pytest.mark.tried_twice
@pytest.mark.parametrize("batches", [1, 2], ids=["eager", "in_graph"])
def test_a_stray_fetch_does_not_hide_a_slow_loader_of_keras(script, client, batches):
    model = f"stray-fetch-{free_port()}"
    script(
        f"""
        import time, keras, numpy, tensorflow as tf, stepscope

        class Data(keras.utils.PyDataset):
            def __len__(self):
                return 24

            def __getitem__(self, index):
                time.sleep(0.1)
                return (numpy.ones((2, 4), "float32"),) * 2

        other = iter(tf.data.Dataset.range(3))
        peek = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: next(other))
        hook = stepscope.keras.Callback({model!r}, warmup_steps=2, trace_every=2)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
        model.compile("sgd", "mse", steps_per_execution={batches})
        model.fit(Data(), epochs=3, steps_per_epoch=8, callbacks=[hook, peek], verbose=0)
        """,
        KERAS_BACKEND="tensorflow",
    )
    # The loader works ahead while a trace is saved.
    input_us = client.summary(model, skip_warmup=True).breakdown.input_us
    assert input_us == pytest.approx(batches * 100_000, rel=0.6)


@pytest.mark.tried_twice
@pytest.mark.parametrize("argument", ["closure", "closure=closure"])
def test_a_closures_time_is_not_the_optimizers(script, client, argument):
    model = f"closure-{free_port()}"
    script(
        f"""
        import time, torch, stepscope
        model = torch.nn.Sequential(torch.nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)

        def closure():
            time.sleep(0.1)
            loss = model(torch.ones(4)).sum()
            loss.backward()
            return loss

        profiler = stepscope.Profiler({model!r}, warmup_steps=1, trace_every=1)
        for _ in range(4):
            with profiler.step():
                assert optimizer.step({argument}) is not None
        """
    )

    def times_us(group_by):
        table = client.op_table(model, group_by=group_by, exclude_idle=True)
        return {row.name: row.self_time_us / table.steps for row in table.rows}

    passes, scopes = times_us("pass"), times_us("name_scope")
    assert min(passes["forward"], scopes["(root)"]) >= 100_000
    assert max(passes["optimizer"], scopes["Optimizer.step"]) < 50_000
    assert "backward" in passes and "0" in scopes


def test_lightning_with_raw_optimizers_after_a_resume_and_odd_batches(script, client, tmp_path):
    script(
        f"""
        import lightning, torch, stepscope

        class Module(lightning.LightningModule):
            def __init__(self, is_raw):
                super().__init__()
                self.net, self.is_raw = torch.nn.Linear(4, 1), is_raw
                self.automatic_optimization = False

            def training_step(self, batch, index):
                self.manual_backward(self.net(batch[0]).sum())
                if index % 2 or not self.is_raw:
                    self.optimizers(use_pl_optimizer=not self.is_raw).step()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.01)

        def fit(epochs, module, **options):
            # It has no shape.
            batches = [torch.nested.nested_tensor([torch.ones(4), torch.ones(3)])] * 6
            hook = stepscope.lightning.Callback("by-hand", run=str(epochs), overhead=0)
            trainer = lightning.Trainer(
                max_epochs=epochs, callbacks=[hook], logger=False, enable_checkpointing=False
            )
            trainer.fit(module, torch.utils.data.DataLoader(batches, None), **options)
            trainer.save_checkpoint({str(tmp_path / "saved")!r})

        fit(1, Module(False))
        fit(2, Module(True), ckpt_path={str(tmp_path / "saved")!r})
        """
    )
    numbers = [[each.step for each in client.steps("by-hand", run=run).steps] for run in "12"]
    # Until an optimizer has stepped, nothing shows that batches accumulate.
    assert numbers == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 10]]


def test_tensorflow_on_several_hosts_has_a_run_for_each_launch(script, client):
    source = """
        import tensorflow as tf, stepscope
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with stepscope.Profiler("hosts", overhead=0) as profiler, profiler.step():
            strategy.reduce("SUM", strategy.run(lambda: tf.ones(())), None)
        """
    hosts = [f"127.0.0.{2 + rank}:{free_port()}" for rank in range(2)]

    def start(rank):
        config = {"cluster": {"worker": hosts}, "task": {"type": "worker", "index": rank}}
        script(source, TF_CONFIG=json.dumps(config))

    with ThreadPoolExecutor() as pool:
        list(pool.map(start, range(2)))
    [run] = client.runs("hosts")
    assert run.workers == 2 and re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{4}", run.name)


def test_tf_keras_with_a_short_last_execution(run, script, client, tmp_path):
    # It would bring a second TensorFlow along.
    run(sys.executable, "-m", "pip", "install", "--no-deps", "-t", tmp_path, "tf_keras==2.22.0")
    script(
        f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        import numpy, tf_keras, stepscope
        model = tf_keras.Sequential([tf_keras.layers.Dense(1)])
        model.compile("sgd", "mse", steps_per_execution=4)
        data = numpy.ones((80, 4)), numpy.ones((80, 1))
        hook = stepscope.keras.Callback("tf-keras", batch_size=8)
        model.fit(*data, batch_size=8, epochs=3, validation_data=data, callbacks=[hook], verbose=0)
        """
    )
    assert [row.examples for row in client.steps("tf-keras").steps] == [32, 32, 16] * 3
    summary = client.summary("tf-keras")
    assert summary.steps == 2
    assert "validation" in [phase.name for phase in summary.wall_time.phases]


@pytest.mark.parametrize("profilers", [1, 4])
def test_four_threads_that_train_at_once(script, client, profilers):
    script(
        f"""
        import threading, torch, stepscope
        options = {{"run": "{profilers}", "warmup_steps": 0, "trace_every": 1}}
        hooks = [stepscope.Profiler("threads", **options) for _ in range({profilers})]

        def train(hook):
            model = torch.nn.Linear(128, 128)
            for _ in range(100):
                with hook.step():
                    model(torch.ones(128, 128)).sum().backward()

        threads = [threading.Thread(target=train, args=[hook]) for hook in (hooks * 4)[:4]]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        """
    )
    assert client.summary("threads", run=str(profilers)).timed_steps == 400


def test_the_hook_changes_no_result_and_causes_no_recompilation(script):
    def train(step):
        return script(
            f"""
            import contextlib, random, torch, stepscope
            torch.manual_seed(0), random.seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
            optimizer = torch.optim.Adam(model.parameters())
            forward = torch.compile(model, backend="eager")
            update = torch.compile(optimizer.step, backend="eager")
            profiler = stepscope.Profiler("compiled")
            for batch in torch.utils.data.DataLoader(torch.randn(80, 8), 4, shuffle=True):
                with {step}:
                    forward(batch).sum().backward()
                    update(lambda: forward(batch).sum())
            graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
            print(model[0].weight.tolist(), random.random(), graphs)
            """
        )

    assert train("profiler.step()") == train("contextlib.nullcontext()")


def test_what_the_job_writes_while_tensorflow_is_hushed_is_kept(capfd):
    with _quiet.without_profiler_lines():
        os.write(2, b"I0000 00:00:1.4 7 profiler_session.cc:171] Profiler session started.\n")
        os.write(2, b"loss 0.3\nE0000 00:00:1.5 7 cupti_tracer.cc:9] failed\n")
    assert capfd.readouterr().err == "loss 0.3\nE0000 00:00:1.5 7 cupti_tracer.cc:9] failed\n"


def test_a_copy_of_a_handler_goes_on_by_itself(script, client):
    script(
        """
        import copy, torch, stepscope
        handler = stepscope.torch.TraceHandler("copied")
        for _ in range(2):
            with torch.profiler.profile(schedule=handler.schedule, on_trace_ready=handler) as own:
                for _ in range(3):
                    own.step()
            handler = copy.deepcopy(handler)
        """
    )
    assert client.summary("copied").timed_steps == 6


def test_the_hook_of_a_session_is_quiet_also_after_a_run_that_raises(script, client):
    script(
        """
        import os, tensorflow.compat.v1 as tf, stepscope
        tf.disable_eager_execution()
        value = tf.placeholder(tf.float32)
        result, output = tf.tanh(value), os.fstat(2)
        hook = stepscope.tensorflow.SessionRunHook("quiet", warmup_steps=0, trace_every=1)
        with tf.train.MonitoredSession(hooks=[hook]) as session:
            for feed in ({value: 1}, {}, {value: 1}):
                try:
                    session.run(result, feed)
                except tf.errors.InvalidArgumentError:
                    assert os.path.samestat(os.fstat(2), output)
        """
    )
    assert client.summary("quiet").timed_steps == 2


def test_an_eager_tensorflow_loop(script, client):
    script(
        """
        import tensorflow as tf, stepscope
        profiler = stepscope.Profiler("eager", trace_every=2)
        ones = tf.ones((64, 64))
        for _ in range(10):
            with profiler.step():
                tf.tanh(ones @ ones @ ones)
        """
    )
    rows = client.op_table("eager", exclude_idle=True).rows
    assert {row.type: (row.occurrences, row.is_eager) for row in rows if row.kind != "input"} == {
        "MatMul": (6, True),
        "Tanh": (3, True),
    }


def test_jax_is_traced_though_others_read_its_data(script, client):
    script(
        """
        import jax, tensorflow as tf, torch, stepscope
        profiler = stepscope.Profiler("mixed")
        train = jax.jit(jax.numpy.tanh)
        for batch in tf.data.Dataset.from_tensors(tf.ones((64, 64))).repeat(10):
            with profiler.step():
                result = train(batch.numpy())
        """
    )
    assert any("tanh" in row.name for row in client.op_table("mixed").rows)


def test_rows_become_a_dataframe(server, client):
    with stepscope.Pusher("frame", server=server.address) as pusher:
        pusher.push_timing(0, 0.5, examples=8)
        pusher.push_timing(1, 0.25)
        assert pusher.flush(60)
    frame = client.steps("frame").steps.to_dataframe()
    assert frame["duration_us"].tolist() == [500_000, 250_000]
    assert frame["examples"].sum() == 8 and frame["examples"].isna().tolist() == [False, True]
    assert math.isnan(frame["breakdown.compute_us"][0])
    assert frame["time"].dt.tz is not None

    empty = client.kernel_table("frame").rows.to_dataframe()
    assert len(empty) == 0 and "total_time_us" in empty.columns
