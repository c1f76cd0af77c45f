"""A kept step's events."""

from __future__ import annotations

import gzip
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stepscope import replies
from stepscope._rows import Rows


@dataclass(frozen=True)
class Timeline:
    """`data` is Chrome trace JSON, which Perfetto and chrome://tracing open."""

    kept: replies.KeptStep
    data: bytes = field(repr=False)
    notes: Rows[replies.Note]

    def events(self) -> list[dict[str, Any]]:
        """Its `traceEvents`."""
        events: list[dict[str, Any]] = json.loads(self.data)["traceEvents"]
        return events

    def save(self, path: str | os.PathLike[str]) -> None:
        """Gzipped if the name ends in `.gz`."""
        path = Path(path)
        path.write_bytes(gzip.compress(self.data) if path.suffix == ".gz" else self.data)
