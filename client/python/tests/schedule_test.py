"""The schedule, on a made-up clock."""

from itertools import pairwise

import pytest

from stepscope._launcher import Place
from stepscope._schedule import BudgetSchedule, Plan


class Link:
    """A plan takes 0.8 s to arrive, and never does if the job has no board."""

    def __init__(self, job, rank):
        self.place = Place(rank, len(job.costs_s))
        self._job = job

    def announce_plan(self, plan):
        if self._job.board is not None:
            self._job.board = [*self._job.board[-1:], (self._job.now + 0.8, plan)]

    @property
    def heard_plan(self):
        arrived = [plan for time, plan in self._job.board or () if time <= self._job.now]
        return arrived[-1] if arrived else None


class Job:
    """Synchronous: all ranks wait for any that traces."""

    def __init__(self, costs_s, overhead=0.01, board=()):
        self.costs_s = costs_s
        self.now = self.lost_s = 0.0
        self.board = board
        links = [Link(self, rank) for rank in range(len(costs_s))]
        self.schedules = [BudgetSchedule(5, overhead, link, 0.0) for link in links]
        self.traced = [[] for _ in costs_s]

    def run(self, steps, step_s, slowdown=0.13, cycle=None, leak_bytes=0):
        for index in range(steps):
            due = [schedule.due(index, self.now) for schedule in self.schedules]
            length_s = step_s(index) if callable(step_s) else step_s
            costs_s = [cost_s for cost_s, is_due in zip(self.costs_s, due, strict=True) if is_due]
            lost_s = max(costs_s) + slowdown * length_s if costs_s else 0
            self.lost_s += lost_s
            self.now += length_s + lost_s
            updates = bool(cycle) and index % cycle == cycle - 1
            for rank, schedule in enumerate(self.schedules):
                if due[rank]:
                    schedule.charge(self.costs_s[rank])
                    schedule.leaked_bytes += leak_bytes
                    if schedule.is_typical(updates):
                        self.traced[rank].append(index)
                schedule.ended(index, self.now, due[rank], updates)
                if index:
                    schedule.timed(length_s * (1 + slowdown * due[rank]), due[rank], self.now)
        return self


@pytest.mark.parametrize("overhead", [0.01, 0.05])
@pytest.mark.parametrize(
    ("step_s", "cost_s", "slowdown"),
    [(0.01, 0.2, 0.13), (0.1, 1, 0.13), (0.5, 2, 1), (10, 0.01, 0.13), (10, 0.01, 1.5)],
)
def test_tracing_uses_a_good_part_of_the_budget_and_no_more(step_s, cost_s, slowdown, overhead):
    job = Job([cost_s], overhead).run(100_000, step_s, slowdown)
    assert job.traced[0][:4] == [5, 7, 12, 14]
    assert overhead / 7 < job.lost_s / job.now < overhead * 0.6


def test_the_budget_holds_when_step_time_changes():
    job = Job([0.5]).run(300_000, lambda index: 1 if index % 5000 < 20 else 0.01)
    assert 0.001 < job.lost_s / job.now < 0.01


def test_cheap_traces_are_still_spaced_out():
    job = Job([0.0]).run(100_000, 0.01)
    gaps_s = [(b - a) * 0.01 for a, b in pairwise(job.traced[0][3:])]
    assert 5 <= gaps_s[0] < 10
    assert 30 <= gaps_s[-1] < 37


@pytest.mark.parametrize("period", [2, 3, 4, 5])
def test_traces_fall_in_step_with_no_period(period):
    assert len({index % period for index in Job([0.0]).run(20_000, 10).traced[0]}) == period


@pytest.mark.parametrize("cycle", [1, 2, 3, 4, 6, 8, 13, 16, 64])
@pytest.mark.parametrize("steps", [200, 30_000])
def test_whole_cycles_of_accumulation_are_traced(cycle, steps):
    job = Job([0.001, 0.002]).run(steps // cycle * cycle, 0.01, cycle=cycle)
    # The first trace is warm-up.
    traced = job.traced[0][1:]
    updates = [index for index in traced if index % cycle == cycle - 1]
    assert len(updates) * cycle == len(traced) > 0
    assert updates[0] > cycle - 1
    assert job.traced[0] == job.traced[1]


def test_a_shift_is_traced_soon_on_all_ranks():
    job = Job([0.5, 0.1]).run(30_000, lambda index: 0.01 if index < 2000 else 0.015)
    assert 2000 < job.traced[0][4] < 2000 + 4 / 0.015
    assert job.traced[0] == job.traced[1]
    assert job.lost_s / job.now < 0.01


def test_a_profiler_that_slows_every_step_makes_traces_rare():
    def traces(stays):
        job = Job([0.3])
        job.schedules[0].profiler_stays = stays
        return len(job.run(200_000, lambda index: 0.1 if index < 5 else 0.115).traced[0]), job

    (rare, job), (usual, _) = traces(True), traces(False)
    assert job.schedules[0].lasting_slowdown == pytest.approx(0.15)
    assert 4 < rare < usual / 8


def test_a_profiler_that_leaks_takes_a_bounded_amount_in_a_month():
    traces = len(Job([0.1]).run(260_000, 10, leak_bytes=10 << 20).traced[0])
    assert 100 < 10 * traces < 600


@pytest.mark.parametrize("step_s", [0.002, 0.1, 0.7, 10])
@pytest.mark.parametrize("stale_plan", [(), [(0, Plan(90_000, 90_500))]])
def test_ranks_that_measure_differently_trace_the_same_steps(step_s, stale_plan):
    job = Job([0.05, 0.001, 0.08], board=stale_plan).run(60_000, step_s)
    assert len(job.traced[0]) > 4
    assert job.traced[0] == job.traced[1] == job.traced[2]
    assert job.lost_s / job.now < 0.01


def test_ranks_that_hear_nothing_still_trace_together_within_the_budget():
    job = Job([0.3, 0.2, 0.25, 0.3, 0.35, 0.4], board=None).run(50_000, 0.1)
    assert len(set.intersection(*map(set, job.traced[1:]))) > 3
    assert job.lost_s / job.now < 0.01
