"""Loads whose requests may be refused, and the check that the server kept just the rest."""

import json
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.bench.harness import Load
from tests.support import pb
from tests.support.client import Client
from tests.support.server import Server


def start(load: Load, server: Server, *flags: str) -> subprocess.Popen[bytes]:
    command = [*load.command(server), "--count_outcomes", "--timeout=1h", *flags]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


class Ledger:
    """The acknowledgements of all the loads on one model, which have the same payloads."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._outcomes: dict[Path, Counter[int]] = {file: Counter() for file in files}

    def add(self, generator: subprocess.Popen[bytes]) -> Any:
        """Waits for a load generator, and returns what it measured."""
        output, _ = generator.communicate()
        if generator.returncode != 0:
            raise RuntimeError("the load generator failed")
        sent = json.loads(output)
        for total, counts in zip(self._outcomes.values(), sent["outcomes"], strict=True):
            total.update(dict(enumerate(counts)))
        return sent

    def count(self, outcome: int, files: Sequence[Path] | None = None) -> int:
        return sum(self._outcomes[file][outcome] for file in files or self._outcomes)

    def check(self, client: Client, model: str) -> None:
        """Raises unless the steps, and each op's count and time, are those acknowledged."""
        expected: Counter[tuple[str, str]] = Counter()
        for file, outcomes in self._outcomes.items():
            if copies := outcomes[pb.OUTCOME_COMMITTED]:
                for lane in pb.PushRequest.FromString(file.read_bytes()).step_stats.dev_stats:
                    for record in lane.node_stats:
                        expected[record.node_name, "count"] += copies
                        expected[record.node_name, "us"] += copies * record.all_end_rel_micros
        table = client.GetOpTable(selector={"model": model}, exclude_idle=True)
        served: Counter[tuple[str, str]] = Counter()
        for row in table.rows:
            served[row.name, "count"] += row.occurrences
            served[row.name, "us"] += row.self_time_us
        if table.steps != self.count(pb.OUTCOME_COMMITTED) or served != expected:
            raise RuntimeError(
                f"{self.count(pb.OUTCOME_COMMITTED)} steps were acknowledged and {table.steps} are "
                f"stored; some differences: {list((served - expected) + (expected - served))[:5]}"
            )
