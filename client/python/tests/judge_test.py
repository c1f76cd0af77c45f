"""The rules for stalls, on a made-up clock and made-up stacks."""

import json
import os

import pytest

from stepscope import _board, _bytecode, _recorder
from stepscope._judge import Judge
from stepscope._link import Look, Setup
from stepscope._places import Frame, StepLoop
from stepscope._process import Usage

TORCH = "/env/site-packages/torch/"
LOOP = Frame("train", "/job/train.py", 11)
OWN = (Frame("read_shard", "/job/data.py", 41), LOOP)
ALL_REDUCE = (Frame("all_reduce", f"{TORCH}distributed/distributed_c10d.py", 5), LOOP)
BACKWARD = (Frame("backward", f"{TORCH}autograd/graph.py", 5), LOOP)


def ring(*entries):
    return json.dumps({"version": "2.10", "pg_config": {}, "pg_status": {}, "entries": entries})


class Worker:
    def __init__(self):
        file = _board.new_file()
        self.board = _board.Board(file)
        os.close(file)
        self.board.write(_board.LOOPS, [StepLoop("train", "/job/train.py", frozenset({10, 11}))])
        self.now = 0.0
        self.restart_relay()

    def restart_relay(self):
        self.judge = Judge(self.board, Setup(1, b"", 0, 0.0, 5.0, False, (TORCH,)), self.now)

    def end_step(self):
        self.board.times[_board.ENDED_AT] = self.board.times[_board.MOVED_AT] = self.now
        self.board.counts[_board.STEPS] += 1
        self.judge.tick(self.now)

    def stay(self, seconds, *samples, look=lambda _: {}, usage=lambda _: {}):
        for second in range(seconds):
            self.now += 1
            self.judge.tick(self.now)
            if self.now > self.judge.overdue_at():
                self.judge.see(Look(samples, **look(second)), Usage(**usage(second)), self.now)
        return self.judge.verdict(self.now)


@pytest.fixture
def worker():
    return Worker()


def test_a_step_is_overdue_after_three_usual_ones(worker):
    for _ in range(5):
        worker.stay(2, OWN)
        worker.end_step()
    assert 4 < worker.judge.overdue_at() - worker.now <= 6


def test_a_pause_that_was_survived_raises_the_limit_also_for_the_next_relay(worker):
    assert worker.stay(30, OWN)[:2] == (30, 10)
    worker.end_step()
    worker.restart_relay()
    assert worker.stay(30, OWN)[:2] == (30, 120)


def test_waiting_for_a_peers_checkpoint_does_not_excuse_the_workers_own_code(worker):
    assert worker.stay(100, ALL_REDUCE).waits_for_peers
    worker.end_step()
    assert worker.stay(20, ALL_REDUCE).limit_s == 400
    worker.end_step()
    assert worker.stay(20, OWN).limit_s == 10


def test_a_compilation_has_the_long_limit_and_raises_only_that(worker):
    compiling = (Frame("_compile", f"{TORCH}_dynamo/convert_frame.py", 5), LOOP)
    assert worker.stay(100, compiling).limit_s == 300
    worker.end_step()
    assert worker.stay(20, compiling).limit_s == 400
    worker.end_step()
    assert worker.stay(20, OWN).limit_s == 10


def test_a_model_inside_ddp_does_not_wait_for_peers(worker):
    ddp = Frame("forward", f"{TORCH}nn/parallel/distributed.py", 5)
    linear = Frame("forward", f"{TORCH}nn/modules/linear.py", 5)
    assert not worker.stay(20, (linear, ddp, LOOP)).waits_for_peers
    assert worker.stay(20, (ddp, LOOP)).waits_for_peers


def test_spinning_in_a_collective_is_still_but_other_native_work_has_the_long_limit(worker):
    def spinning(second):
        return {"thread_ns": second * 10**9}

    assert worker.stay(20, BACKWARD, usage=spinning).limit_s == 300
    pending = {"dumps": [ring({"retired": False, "state": "scheduled"})]}
    verdict = worker.stay(20, BACKWARD, usage=spinning, look=lambda _: pending)
    assert verdict.is_hung and verdict.is_waiting


def test_a_worker_whose_collectives_finish_is_not_waiting(worker):
    dumps = [ring({"retired": False})]
    verdict = worker.stay(20, ALL_REDUCE, look=lambda second: {"progress": second, "dumps": dumps})
    assert (verdict.still_s, verdict.is_waiting) == (0, False)


@pytest.mark.parametrize(("bytes_per_s", "is_hung"), [(10_000, True), (10_000_000, False)])
def test_a_trickle_of_log_lines_is_no_sign_of_getting_on(worker, bytes_per_s, is_hung):
    verdict = worker.stay(20, OWN, usage=lambda second: {"io_bytes": second * bytes_per_s})
    assert verdict.is_hung == is_hung


def test_a_while_loop_is_one_place_unless_a_framework_works_in_it(worker):
    first, second = (Frame("poll", "/job/train.py", line, whiles=(20,)) for line in (21, 22))
    assert worker.stay(20, (first, LOOP), (second, LOOP)).is_hung
    layers = [Frame("forward", f"{TORCH}nn/modules/{name}.py", 5) for name in ("conv", "linear")]
    assert worker.stay(20, *((layer, first, LOOP) for layer in layers)).still_s == 0
    busy = worker.stay(20, (layers[0], first, LOOP), usage=lambda second: {"thread_ns": second})
    assert busy.limit_s == 300


def test_a_job_that_was_suspended_is_not_hung(worker):
    worker.stay(5, OWN)
    worker.now += 3600
    assert worker.stay(2, OWN).still_s <= 2


def test_a_dump_keeps_its_oldest_unfinished_entries():
    entries = [{"record_id": i, "retired": i < 1000, "frames": ["f"]} for i in range(2000)]
    [dump], count = _recorder.cut([ring(*entries), ring(), b"{"])
    kept = [{"record_id": i, "retired": False} for i in range(1000, 1256)]
    assert (json.loads(dump), count) == ({"version": "2.10", "pg_config": {}, "entries": kept}, 256)
    [dump], count = _recorder.cut([ring(entries[0])])
    assert (json.loads(dump)["entries"], count) == ([], 0)


def test_loops_are_found_in_bytecode():
    source = """
with a():
    pass  # none
for b in c:  # for
    try:
        with d():
            e()  # for
    except F:
        g()  # for
    while h():  # for while
        i()  # for while
    j()  # for
    if k():
        last()  # none
        break
try:
    m()  # none
except N:
    pass
o()  # none
"""
    code = compile(source, "job.py", "exec")
    for number, text in enumerate(source.splitlines(), 1):
        if wanted := text.partition("# ")[2]:
            kinds = [
                "while" if each.is_while else "for" for each in _bytecode.cycles_at(code, number)
            ]
            assert (" ".join(kinds) or "none") == wanted, text
