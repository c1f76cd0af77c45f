"""The scenarios that put a steady load on a fresh server."""

from dataclasses import replace
from statistics import median

from tests.bench import payloads
from tests.bench.figures import percentile, print_table, spread
from tests.bench.harness import Bench, Load, Trial

MIB = 2**20


def ingest(bench: Bench) -> None:
    """Records per CPU-second, with the store in memory."""
    plain = _peak_load(bench)
    short = replace(plain, steps=plain.steps // 3)
    loads = {
        "step_stats, 64 streams": plain,
        "step_stats, 1 stream": replace(plain, workers=1, steps=short.requests),
        "step_stats with gzip, 64 streams": replace(short, gzip=True),
        "RunMetadata, 64 streams": replace(short, payloads=payloads.run_metadata(bench.folder)),
    }
    # TensorFlow's rate swings by a third between trials, so the target's row gets more of them.
    repeats = bench.size(3, 1)
    results = {
        name: bench.measure(
            load, on_disk=False, beside_tensorflow=True, repeats=repeats if load is plain else 1
        )
        for name, load in loads.items()
    }
    results["step_stats, 64 streams, queried each second"] = bench.measure(
        plain, on_disk=False, query_period_s=1, beside_tensorflow=True
    )
    _print_rates(results)


def durable(bench: Bench) -> None:
    """Records per CPU-second on disk, and how long acknowledgements take."""
    rate = _half_peak_rate(bench)
    _print_rates({"step_stats, 64 streams, on disk": bench.peak_trials})
    first_ms = spread((trial.first_table_ms for trial in bench.peak_trials), " ms")
    print(f"The first table after that load, nobody having asked before: {first_ms}.\n")
    load = replace(_peak_load(bench), window=128)
    # Past --fold-steps, so that all the workers are folded while they push.
    trials = bench.measure(replace(load, steps=bench.size(192, 3), rate=rate))
    print_table(
        ["Steps a second (half the peak)", "Acknowledgement p50", "p99"],
        [[f"{rate:,.0f}", *_acknowledgement_cells(trials)]],
    )


def workers(bench: Bench) -> None:
    """Memory and query time with a thousand workers on one model."""
    count = 1024
    rate = _half_peak_rate(bench)
    # Long enough for the run's backlog to fill, which starts the folds.
    duration_s = bench.size(30, 3)
    steps = max(1, round(rate * duration_s / count))
    load = Load(payloads.varied(bench.folder, bench.size(64, 4)), count, steps, rate=rate)
    trials = bench.measure(load, query_period_s=0.2)
    print(
        f"{count:,} workers send {rate:,.0f} steps a second, half the peak, for {duration_s} s. "
        "The whole model's table is asked for "
        f"{median(len(trial.sent.table_ms) for trial in trials):.0f} times meanwhile.\n"
    )
    print_table(
        ["Peak resident memory", "GetOpTable p50", "p99", "Acknowledgement p50", "p99"],
        [
            [
                spread((trial.peak_resident_bytes / MIB for trial in trials), " MiB"),
                spread((percentile(trial.sent.table_ms, 50) for trial in trials), " ms", 1),
                spread((percentile(trial.sent.table_ms, 99) for trial in trials), " ms", 1),
                *_acknowledgement_cells(trials),
            ]
        ],
    )


def scale(bench: Bench) -> None:
    """What ten times the workers, and ten times the ops, cost."""
    few, steps, variants = bench.size(100, 10), bench.size(8, 2), bench.size(16, 2)
    base = Load(payloads.varied(bench.folder, variants), few, steps, window=16)
    loads = [
        base,
        replace(base, workers=10 * few),
        replace(base, payloads=payloads.varied(bench.folder, variants, copies=10)),
    ]
    results = [bench.measure(load, queries_after=9) for load in loads]

    def columns(trials: list[Trial]) -> list[list[float]]:
        return [
            [1e9 / trial.records_per_cpu_s for trial in trials],
            [trial.peak_resident_bytes / MIB for trial in trials],
            [median(trial.table_ms) for trial in trials],
        ]

    rows = []
    for load, trials in zip(loads, results, strict=True):
        row = [f"{load.workers:,}", f"{load.payloads.records_per_step:,.0f}"]
        for values, first, unit in zip(
            columns(trials), columns(results[0]), (" ns", " MiB", " ms"), strict=True
        ):
            row += [spread(values, unit), f"{median(values) / median(first):.1f}x"]
        rows.append(row)
    print(f"On disk, {steps} steps from each worker. Ratios are to the first row.\n")
    figures = ["CPU a record", "", "Peak resident memory", "", "GetOpTable", ""]
    print_table(["Workers", "Records a step", *figures], rows)


def _peak_load(bench: Bench) -> Load:
    # Sixteen requests in flight keep two cores busy.
    return Load(payloads.step_stats(bench.folder), workers=64, steps=bench.size(384, 3), window=16)


def _half_peak_rate(bench: Bench) -> float:
    if not bench.peak_trials:
        bench.peak_trials = bench.measure(_peak_load(bench), beside_tensorflow=True)
    return round(median(trial.steps_per_s for trial in bench.peak_trials) / 2, 1)


def _acknowledgement_cells(trials: list[Trial]) -> list[str]:
    return [
        spread((trial.sent.p50_ms for trial in trials), " ms", 1),
        spread((trial.sent.p99_ms for trial in trials), " ms", 1),
    ]


def _print_rates(results: dict[str, list[Trial]]) -> None:
    rows = [
        [
            name,
            spread((trial.records_per_cpu_s / 1e6 for trial in trials), " M", 2),
            spread((trial.tensorflow_rate / 1e6 for trial in trials), " M", 2),
            spread((trial.records_per_cpu_s / trial.tensorflow_rate for trial in trials), "x", 1),
            spread(trial.steps_per_s for trial in trials),
        ]
        for name, trials in results.items()
    ]
    print(
        "CPU is the server's from start to exit, user and system, folding included. TensorFlow's "
        "parser and StatSummarizer run in process, just before and after each trial. The "
        "first row of `ingest` has three times the trials.\n"
    )
    print_table(["", "Records per CPU-second", "TensorFlow's", "Ratio", "Steps a second"], rows)
