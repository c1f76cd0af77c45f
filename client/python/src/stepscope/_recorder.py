"""PyTorch's Flight Recorder, which keeps a ring of the latest collectives for each backend."""

import contextlib
import json
import sys
from collections.abc import Iterable
from typing import NamedTuple

_RINGS = ("_dump_fr_trace_json", "_dump_nccl_trace_json", "_dump_xccl_trace_json")
_MOST_ENTRIES = 256


class Unfinished(NamedTuple):
    dumps: tuple[bytes, ...] = ()
    entries: int = 0


def dump(*, with_entries: bool) -> list[bytes]:
    """In the job. Without entries it takes microseconds, and still counts the collectives."""
    module = sys.modules.get("torch._C._distributed_c10d")
    dumps = []
    for name in _RINGS:
        with contextlib.suppress(Exception):  # Each build has only some.
            dumps.append(bytes(getattr(module, name)(with_entries, False)))
    return dumps


def cut(dumps: Iterable[bytes]) -> Unfinished:
    """In the relay. A ring that has recorded nothing is no evidence, and is left out."""
    kept, count = [], 0
    for data in dumps:
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            ring = json.loads(data)
            if not ring.get("entries"):
                continue
            entries = [
                {key: value for key, value in entry.items() if key != "frames"}
                for entry in ring["entries"]
                if not entry.get("retired") and entry.get("state") != "completed"
            ][:_MOST_ENTRIES]
            rest = {key: ring[key] for key in ("version", "pg_config") if key in ring}
            kept.append(json.dumps({**rest, "entries": entries}, separators=(",", ":")).encode())
            count += len(entries)
    return Unfinished(tuple(kept), count)
