"""How many examples and tokens a batch holds. Only shapes are read, so no device is waited for."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Size(NamedTuple):
    examples: int
    tokens: int | None = None


def measure(batch: Any) -> Size | None:
    """None unless the batch's tensors agree on their first dimension. Never raises."""
    try:
        return _measure(batch)
    except Exception:  # A batch may be anything. A nested tensor, for one, has no shape to give.
        return None


def _measure(batch: Any) -> Size | None:
    if isinstance(batch, Mapping):
        # Padding is computed too, and so counts.
        shape: Any = getattr(batch.get("input_ids"), "shape", ())
        if len(shape) == 2:
            return Size(int(shape[0]), int(shape[0]) * int(shape[1]))
        batch = tuple(batch.values())
    parts = batch if isinstance(batch, list | tuple) else (batch,)
    if parts and isinstance(parts[0], Mapping):
        # A list of many is a batch that was not collated.
        return None if isinstance(parts[-1], Mapping) else _measure(parts[0])
    lengths = {int(shape[0]) for part in parts if len(shape := getattr(part, "shape", ()))}
    return Size(lengths.pop()) if len(lengths) == 1 else None


def add(a: Size | None, b: Size | None) -> Size | None:
    """What is unknown of either is unknown of both."""
    if a is None or b is None:
        return None
    tokens = None if a.tokens is None or b.tokens is None else a.tokens + b.tokens
    return Size(a.examples + b.examples, tokens)


class Feed:
    """Counts what a loop takes from the DataLoader that feeds every step."""

    def __init__(self) -> None:
        self._sampler = self._last_sampler = 0
        self._size: Size | None = None

    def add(self, sampler: Any, batch: Any) -> None:
        size = measure(batch)
        # Then the first dimension is another one, such as time.
        if size and size.examples > (getattr(sampler, "batch_size", None) or 0):
            size = None
        self._size = add(self._size, size) if id(sampler) == self._sampler else size
        self._sampler = id(sampler)

    def take(self) -> Size | None:
        """For a step that ends. None for a loader that is read in bursts, or ahead of time."""
        size = self._size if self._sampler == self._last_sampler else None
        self._last_sampler, self._sampler, self._size = self._sampler, 0, None
        return size
