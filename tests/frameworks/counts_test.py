"""The examples and tokens that the hooks count by themselves."""

import collections
import gc
import re
import sys

import pytest
import torch
import transformers

from stepscope import _batches
from tests.frameworks import counts_jobs
from tests.frameworks.counts_jobs import BATCH, TEXTS, length

ALL, EVEN, ODD = range(TEXTS), range(0, TEXTS, 2), range(1, TEXTS, 2)
# By ranks and job, the texts that each copy of the model reads. Steps count the sum.
READS = {
    1: {
        job: [ALL]
        for job in (
            "loop",
            "loop-accelerate",
            "loop-dispatched",
            "trainer",
            "lightning",
            "lightning-stream",
        )
    },
    2: {
        "loop-tp-by-hand": [],
        "loop-ddp": [ALL, ALL],
        "loop-ddp-mask-first": [ALL, ALL],
        "loop-ddp-causal-mask": [ALL, ALL],
        "loop-ddp-subclass": [ALL, ALL],
        "loop-ddp-validated": [ALL, ALL],
        "loop-ddp-same-but-weights": [],
        "loop-ddp-same-batch": [],
        "loop-ddp-on-a-device": [ALL, ALL],
        "loop-ddp-same-on-a-device": [],
        "loop-ddp-unreadable": [],
        "loop-own-data": [],
        "loop-all-shards": [EVEN, ODD],
        "loop-own-files": [ALL, ALL],
        "loop-own-files-on-a-device": [ALL, ALL],
        "loop-one-shard": [ALL],
        "loop-tp": [ALL],
        "loop-fsdp": [ALL, ALL],
        "loop-fsdp1": [ALL, ALL],
        "loop-no-store": [],
        "trainer-ddp": None,  # It shuffles.
        "trainer-tp": [ALL],
        "lightning-tp": [ALL],
    },
    4: {
        "loop-ddp-some-equal": [],
        "loop-hsdp": [ALL] * 4,
        "loop-one-shard": [ALL],
        "loop-two-shards": [EVEN, ODD],
        "loop-accelerate-shards": [[i for i in ALL if i // BATCH % 2 == n] for n in (0, 1)],
        "loop-dp-tp": [ALL, ALL],
        "loop-two-stages": [ALL],
        "loop-tp-in-stages": [],
        "loop-ddp-in-pairs": [],
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("counts")


@pytest.fixture(scope="module")
def steps_of(run, client, folder):
    """Each step's counts, by rank."""
    launched = set()

    def steps_of(ranks, job):
        if ranks not in launched:
            launched.add(ranks)
            torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
            launch = [*torchrun, f"--nproc-per-node={ranks}"] if ranks > 1 else []
            run(sys.executable, *launch, counts_jobs.__file__, folder, *READS[ranks])
        steps = collections.defaultdict(list)
        for step in client.steps(f"counts-{ranks}-{job}").steps:
            steps[step.step].append((step.examples, step.tokens))
        assert {len(counts) for counts in steps.values()} == {ranks}
        return [steps[number] for number in sorted(steps)]

    return steps_of


def total(counts):
    return tuple(sum(filter(None, column)) for column in zip(*counts, strict=True))


@pytest.mark.parametrize(
    ("ranks", "job"), [(ranks, job) for ranks in READS for job in READS[ranks] if READS[ranks][job]]
)
def test_the_ranks_of_each_step_add_up_to_its_real_counts(steps_of, ranks, job):
    reads, size = READS[ranks][job], 2 * BATCH
    expected = 2 * [
        (size * len(reads), sum(length(i) for read in reads for i in read[at : at + size]))
        for at in range(0, len(reads[0]), size)
    ]
    if job.startswith("loop"):  # Its first step only shows which loader feeds it.
        expected[0] = (0, 0)
    if job.endswith("validated"):  # That step reads two, so the ranks enrol in the next.
        expected[1] = (0, 0)
    assert list(map(total, steps_of(ranks, job))) == expected


def test_trainer_with_ordinary_ranks(steps_of):
    counts = [each for step in steps_of(2, "trainer-ddp") for each in step]
    assert total(counts) == (2 * TEXTS, 2 * sum(map(length, ALL)))


def test_parts_are_as_even_as_integers_allow(steps_of):
    for counts in steps_of(4, "loop-one-shard")[1:]:
        assert sorted(examples for examples, _ in counts) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("ranks", "job"),
    [(ranks, job) for ranks in READS for job in READS[ranks] if READS[ranks][job] == []],
)
def test_an_unknown_part_leaves_the_job_without_throughput(steps_of, client, ranks, job):
    assert {each for step in steps_of(ranks, job) for each in step} == {(None, None)}
    summary = client.summary(f"counts-{ranks}-{job}")
    assert (summary.examples_per_second, summary.tokens_per_second) == (None, None)


def test_data_parallel_ranks_have_their_throughput(steps_of, client):
    steps_of(2, "loop-ddp")
    assert client.summary("counts-2-loop-ddp").examples_per_second > 0


@pytest.mark.parametrize("ranks", READS)
def test_one_rank_says_why_equal_batches_are_not_counted(steps_of, folder, ranks):
    steps_of(ranks, next(iter(READS[ranks])))
    warnings = (folder / f"warnings-{ranks}").read_text().splitlines()
    for line in warnings:
        assert ("cannot be compared" if "unreadable" in line else "the same batch") in line
    assert [line.split()[0] for line in warnings] == {
        1: [],
        2: [
            "loop-ddp-same-but-weights",
            "loop-ddp-same-batch",
            "loop-ddp-same-on-a-device",
            "loop-ddp-unreadable",
        ],
        4: ["loop-ddp-some-equal"],
    }[ranks]


MASK = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1]])


def batch_of(mask):
    return {"input_ids": torch.ones(2, 4), "attention_mask": mask}


@pytest.mark.parametrize(
    ("mask", "tokens"),
    [
        (None, 8),
        (MASK, 5),
        (MASK.bool(), 5),
        (MASK.bfloat16(), 5),
        (MASK.numpy(), 5),
        (MASK.T.contiguous().T, 5),
        (MASK[1:].expand(2, 4), 6),
        (torch.tensor([[1, 1, 2, 0], [1, 2, 3, 3]]), 7),  # Packed sequences, by number.
        (MASK.to("meta"), None),
        (MASK.to_sparse(), None),
        (MASK.tolist(), None),
        (torch.ones(2, 1, 4, 4), None),
        (torch.ones(2, 6), None),
    ],
)
def test_masks(mask, tokens):
    assert _batches.measure(batch_of(mask)) == (2, tokens)
    assert _batches.measure([batch_of(mask), torch.ones(2)]) == (2, tokens)


def test_a_mask_is_known_on_its_device_for_as_long_as_it_lives():
    batch = transformers.BatchEncoding(batch_of(MASK))
    batch = _batches.move(transformers.BatchEncoding.to, batch, "meta")
    mask = batch["attention_mask"]
    assert mask.is_meta
    assert _batches.measure(batch) == _batches.measure(batch_of(mask[0:2])) == (2, 5)
    assert _batches.measure({"input_ids": mask[:1], "attention_mask": mask[:1]}) == (1, None)
    key = id(mask)
    del batch, mask
    gc.collect()
    assert key not in _batches._moved


def sampler():
    return torch.utils.data.BatchSampler([], 9, False)


def count_step(feed, reads):
    for source, examples in reads:
        feed.add(source, torch.ones(examples))
    size = feed.take(None)
    return size and size.examples


@pytest.mark.parametrize(
    ("steps", "counts"),
    [
        # A letter names a loader, and a digit gives its batch's examples.
        ("a3a3 a3a3 a3b3 b3b3 b3b3", [None, 6, None, 6, 6]),  # One takes over.
        ("a8 a8 a2 v5v5a8 a8", [None, 8, 2, 8, 8]),  # A short batch, then a validation.
        ("a4a4 a4a4 a4 v5a4a4 a4a4", [None, 8, 4, 8, 8]),
        ("a8 v5a8 v5a8 v5b8 v5b8", [None, 8, 8, 8, None]),  # The validation never feeds.
        ("a8 a8 a2 b8 b8 b2 v5v5c8 c8", [None, 8, 2, 8, 8, 2, 8, 8]),  # A loader for each epoch.
        ("a8 a8 b8v5 b8", [None, 8, 8, 8]),  # It validates after it has taken a batch.
        ("a8 a8 b4c4 b4c4", [None, 8, None, None]),  # Two take over.
        ("a8 a8 b8c8 b8c8", [None, 8, None, None]),
        ("a8 a8 b8b8b8 v5", [None, 8, None, None]),  # Read ahead.
        ("a4a4 a4b4 b4a4 a4b4 a4a4", [None, None, None, None, 8]),  # A mixture.
        ("a4b4 a4b4 a4b4", [None, None, None]),
    ],
)
def test_a_loop_with_several_loaders(steps, counts):
    feed, samplers = _batches.Feed(), collections.defaultdict(sampler)
    reads = (re.findall(r"(.)(.)", step) for step in steps.split())
    reads = [[(samplers[name], int(examples)) for name, examples in step] for step in reads]
    assert [count_step(feed, step) for step in reads] == counts


def test_loaders_that_are_made_afresh_are_not_taken_for_each_other():
    feed, counts = _batches.Feed(), []
    for _ in range(20):
        training = sampler()
        counts += [count_step(feed, [(training, 8)]) for _ in range(3)]
        del training
        feed.add(sampler(), torch.ones(5))
    assert counts == [None] + [8] * 59


def test_counting_leaves_nothing_in_a_trace():
    batch = batch_of(MASK)
    with torch.profiler.profile() as profile:
        assert _batches.measure(batch) == (2, 5)
    assert not profile.events()
