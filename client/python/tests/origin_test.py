"""The labels that say what code a worker runs."""

import os
import subprocess
import sys

import stepscope

JOB = """
import os, sys, types, stepscope
assert not {"torch", "transformers", "lightning", "pytorch_lightning"} & set(sys.modules)
sys.modules["transformers"] = types.SimpleNamespace(__version__="9.8.7", __spec__=None)
with stepscope.Profiler(os.environ["MODEL"], overhead=0).step():
    pass
"""


def test_a_hook_records_its_code_and_no_secret(server, client, model, tmp_path):
    (tmp_path / "fit.py").write_text(JOB)
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    env = {**os.environ, "STEPSCOPE_SERVER": server.address, "MODEL": model, "KEY": "secret"}
    subprocess.run([sys.executable, tmp_path / "fit.py", "--key=secret"], check=True, env=env)
    [worker] = client.workers(model)
    labels = {key: value for key, value in worker.labels.items() if key != "host"}
    assert labels == {
        "commit": commit[:12],
        "program": "fit.py",
        "transformers": "9.8.7",
        "rank": "0",
        "world_size": "1",
    }


def test_the_users_labels_come_first_and_still_fit(server, client, model):
    labels = {"program": "mine", **{f"key{i}": "x" for i in range(28)}}
    with stepscope.Profiler(model, server=server.address, labels=labels, overhead=0) as profiler:
        with profiler.step():
            pass
        [worker] = client.workers(model)
    assert len(worker.labels) == 32
    assert worker.labels.items() >= labels.items()
