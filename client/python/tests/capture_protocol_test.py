"""Ranks that agree on a capture, on a made-up clock and with a made-up server."""

import threading

import pytest

from stepscope import _capture
from stepscope._capture import Captures, Command

# Timings leave this often, if a step has ended or there is an answer to give.
ROUND_S = 0.44


class Job:
    """Its ranks run in step, and send their timings at different moments."""

    def __init__(self, monkeypatch, step_s, ranks=3):
        self.now, self.index, self.step_s = 100.0, -1, step_s
        monkeypatch.setattr(_capture, "perf_counter", lambda: self.now)
        self.ranks = [Captures(threading.RLock()) for _ in range(ranks)]
        for captures in self.ranks:
            captures.allow(8)
        self.command = None
        self.deaf = set()
        self.traced = [[] for _ in self.ranks]
        self.answers = [None] * ranks
        self._due = [self.now + ROUND_S * rank / ranks for rank in range(ranks)]
        self._sent = [-1] * ranks

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.index += 1
            for captures, traced in zip(self.ranks, self.traced, strict=True):
                if claim := captures.claim(self.index, self.now):
                    claim.is_queued = True
                    traced.append(self.index)
            step_end = self.now + self.step_s
            while (soonest := min(self._due)) < step_end:
                self.now = max(self.now, soonest)
                self._send(self._due.index(soonest))
            self.now = step_end

    def _send(self, rank):
        self._due[rank] = self.now + ROUND_S
        captures = self.ranks[rank]
        while rank not in self.deaf and (self._sent[rank] < self.index or captures.answers):
            self._sent[rank] = self.index
            if captures.answers:
                answer = self.answers[rank] = captures.answers.popleft()
                if self.command.first_index is None:
                    self.command = self.command._replace(first_index=answer.first_index)
            if self.command:
                captures.hear(self.command)


@pytest.mark.parametrize("step_s", [0.005, 0.05, 0.3, 0.6, 1.3, 10])
@pytest.mark.parametrize("last_to_hear", [0, 1, 2])
def test_all_ranks_soon_trace_the_same_steps_once(monkeypatch, step_s, last_to_hear):
    job = Job(monkeypatch, step_s)
    job.run(max(3 + last_to_hear / 7, 3 * step_s))
    asked_in = job.index
    job.command = Command(7, steps=2)
    # Its timings left just before the request came.
    job.deaf = {last_to_hear}
    job.run(step_s)
    job.deaf = set()
    job.run(10 + 10 * step_s)
    first = job.traced[0][0]
    assert job.traced == [[first, first + 1]] * 3
    assert (first - asked_in) * step_s <= 1.7 + 3 * step_s


def test_a_pause_does_not_shorten_the_notice(monkeypatch):
    job = Job(monkeypatch, 0.005)
    job.run(3)
    job.now += 600
    job.command = Command(7, steps=1)
    job.run(0.005)
    job.deaf = {1}
    job.run(0.4)
    job.deaf = set()
    job.run(3)
    assert job.traced[0] == job.traced[1] == job.traced[2] != []


def test_a_rank_that_hears_too_late_traces_its_next_steps(monkeypatch):
    job = Job(monkeypatch, 0.01)
    job.run(3)
    job.command, job.deaf = Command(7, steps=2), {2}
    job.run(5)
    heard_from, job.deaf = job.index, set()
    job.run(5)
    assert job.traced[0] == job.traced[1]
    assert len(job.traced[2]) == 2
    assert 0 < job.traced[2][0] - heard_from <= ROUND_S / 0.01 + 2


def test_a_restarted_worker_does_not_wait_for_the_old_attempts_step(monkeypatch):
    job = Job(monkeypatch, 0.01, ranks=1)
    job.command = Command(7, steps=1, first_index=1_000_000)
    job.run(2)
    assert len(job.traced[0]) == 1


def test_a_job_rests_once_captures_have_taken_their_share(monkeypatch):
    job = Job(monkeypatch, 0.1, ranks=1)
    job.run(1)
    # Two seconds over the ten that it allows at once, which 40 s pay for at 5%.
    job.ranks[0].charge(12)
    job.ranks[0].hear(Command(1, steps=1))
    refusal = job.ranks[0].answers.pop()
    assert refusal.steps == 0
    assert refusal.reason.endswith("ask again in 40 s")
    job.run(40.1)
    job.command = Command(2, steps=1)
    job.run(3)
    assert len(job.traced[0]) == 1


def test_a_later_capture_takes_the_place_of_one_that_waits(monkeypatch):
    job = Job(monkeypatch, 0.1, ranks=1)
    job.run(1)
    # A replica may still give the old one.
    for number in (1, 2, 1):
        job.ranks[0].hear(Command(number, steps=3))
    assert [answer[:2] for answer in job.ranks[0].answers] == [(1, 3), (1, 0), (2, 3)]
