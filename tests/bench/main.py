"""Measures stepscoped, and prints the figures as Markdown. Run it on an idle machine."""

import argparse
import os
import platform
import re
import resource
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.bench import (
    arrivals,
    diagnosis,
    fleet,
    history,
    overload,
    ranks,
    release,
    scenarios,
    scopes,
    soak,
    traces,
)
from tests.bench.harness import Bench

SCENARIOS = {
    "ingest": scenarios.ingest,
    "durable": scenarios.durable,
    "workers": scenarios.workers,
    "history": history.history,
    "scopes": scopes.scopes,
    "scale": scenarios.scale,
    "diagnosis": diagnosis.diagnosis,
    "ranks": ranks.ranks,
    "traces": traces.traces,
    "overload": overload.overload,
    "arrivals": arrivals.arrivals,
    "fleet": fleet.run,
    "release": release.release,
    "soak": soak.soak,
}


def describe_machine(folder: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = subprocess.check_output(["df", "--output=fstype", folder], text=True).split()[-1]
    return (
        f"Machine: {model[1] if model else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores shared by the server and the load, "
        f"{memory_gib:.0f} GiB, {disk}, Linux {platform.release()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start."
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument(
        "scenarios", nargs="*", choices=SCENARIOS, help="which to run; all but soak by default"
    )
    parser.add_argument("--quick", action="store_true", help="one short trial, to try it out")
    parser.add_argument("--trials", type=int, choices=range(1, 10), default=3, metavar="1..9")
    parser.add_argument(
        "--keep",
        metavar="FOLDER",
        help="work in this folder and keep its payloads, so that commands can be repeated by hand",
    )
    parser.add_argument(
        "--profile",
        metavar="COMMAND",
        default="",
        help="runs beside each server, with {pid} filled in: 'perf record -g -p {pid}'",
    )
    parser.add_argument("--server-flags", default="", metavar="FLAGS", help="for every server")
    parser.add_argument("--soak-minutes", type=float, default=20, metavar="N")
    parser.add_argument(
        "--gpu-trace", type=Path, metavar="FILE", help="a PyTorch trace, for release"
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    # Relative paths are the user's, not those of Bazel's runfiles.
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", "."))
    # Each worker takes a socket in the load generator and one in the server.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory(prefix="stepscope-bench-") as temporary:
        bench = Bench(
            folder=Path(arguments.keep or temporary).absolute(),
            quick=arguments.quick,
            trials=1 if arguments.quick else arguments.trials,
            server_flags=shlex.split(arguments.server_flags),
            profiler=arguments.profile,
            soak_minutes=arguments.soak_minutes,
            gpu_trace=arguments.gpu_trace,
        )
        bench.folder.mkdir(parents=True, exist_ok=True)
        print(describe_machine(bench.folder))
        if bench.quick:
            print("This is a --quick run: start-up dominates its figures.")
        else:
            print(f"Figures are the median of {bench.trials} trials, with their range.")
        for name in arguments.scenarios or [name for name in SCENARIOS if name != "soak"]:
            print(f"\n## {name}\n", flush=True)
            SCENARIOS[name](bench)


if __name__ == "__main__":
    main()
