"""How many examples and tokens a batch holds.

Counting reads only shapes and the host's memory, so no device is waited for.
"""

import collections
import contextlib
import math
import sys
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from stepscope import _sharing

_DIGESTED_ELEMENTS = 1 << 16
# The tokens of the masks that were seen to leave the host, by the id of the copy.
_moved: dict[int, int] = {}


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
    parts = _parts(batch)
    if parts and isinstance(parts[0], Mapping):
        # A list of many is a batch that was not collated.
        if len(parts) > 1 and isinstance(parts[-1], Mapping):
            return None
        shape: Any = getattr(parts[0].get("input_ids"), "shape", ())
        if len(shape) == 2:
            return Size(int(shape[0]), _count_tokens(shape, parts[0].get("attention_mask")))
        return _measure(tuple(parts[0].values()))
    lengths = {int(shape[0]) for part in parts if len(shape := getattr(part, "shape", ()))}
    return Size(lengths.pop()) if len(lengths) == 1 else None


def _parts(batch: Any) -> list[Any] | tuple[Any, ...]:
    return batch if isinstance(batch, list | tuple) else (batch,)


def _count_tokens(shape: Any, mask: Any) -> int | None:
    """Without padding, or else more of it would pass for more work done."""
    if mask is None:
        return int(shape[0]) * int(shape[1])
    if getattr(mask, "shape", None) != shape:
        return None
    if (tokens := _count_on_host(mask)) is not None:
        return tokens
    # accelerate's dispatcher hands out slices, and to a lone process one of everything.
    base = getattr(mask, "_base", None)
    return _moved.get(id(base if getattr(base, "shape", None) == shape else mask))


def _count_on_host(mask: Any) -> int | None:
    array = _view(mask)
    return None if array is None else int(sys.modules["numpy"].count_nonzero(array))


def _view(tensor: Any) -> Any:
    """The bits of a tensor on the host as an array, which must not outlive it. Otherwise None."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and isinstance(tensor, numpy.ndarray):
        return tensor
    # A subclass may have no memory of its own.
    if numpy and torch and type(tensor) is torch.Tensor and tensor.is_cpu:
        # Tensor.numpy() would put ops into a trace.
        with contextlib.suppress(RuntimeError, TypeError, ValueError):  # It is not dense.
            width = tensor.element_size()
            interface = {
                "version": 3,
                "data": (tensor.data_ptr(), True),
                "typestr": f"=i{width}",
                "shape": tuple(tensor.shape),
                "strides": tuple(width * stride for stride in tensor.stride()),
            }
            if tensor.data_ptr():
                return numpy.asarray(SimpleNamespace(__array_interface__=interface))
    return None


def move(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Covers a function that takes a batch to a device, so that `measure` knows the copy."""
    mask = _find_mask(arguments[:1] and arguments[0])  # Some batches are changed in place.
    batch = original(*arguments, **keywords)
    copy = _find_mask(batch)
    if copy is not mask and copy is not None:
        with contextlib.suppress(Exception):
            if copy.shape == mask.shape and (tokens := _count_on_host(mask)) is not None:
                weakref.finalize(copy, _moved.pop, id(copy), None)
                _moved[id(copy)] = tokens
    return batch


def _find_mask(batch: Any) -> Any:
    with contextlib.suppress(Exception):
        if isinstance(first := _parts(batch)[0], Mapping):
            return first.get("attention_mask")
    return None


def _digest(batch: Any) -> int | None:
    """Of the start of its largest tensors, since weights, masks and labels tell little.

    It waits for the device if that is where they lie.
    """
    with contextlib.suppress(Exception):
        tensors = [(math.prod(each.shape), each) for each in _tensors(batch)]
        most = max(elements for elements, _ in tensors)
        starts = (_start(each) for elements, each in tensors if elements == most)
        return zlib.crc32(b"".join(starts))
    return None


def _tensors(batch: Any) -> Iterator[Any]:
    if hasattr(batch, "shape"):
        yield batch
    elif isinstance(batch, Mapping):
        # A causal mask is larger than its tokens, and the same in every batch.
        yield from _tensors([part for key, part in batch.items() if "mask" not in str(key)])
    elif isinstance(batch, list | tuple):
        for part in batch:
            yield from _tensors(part)


def _start(tensor: Any) -> bytes:
    plain = sys.modules["torch"].Tensor
    # A subclass with ops of its own may run collectives, and is not read.
    if isinstance(tensor, plain) and type(tensor).__torch_dispatch__ is plain.__torch_dispatch__:
        tensor = tensor.as_subclass(plain).flatten()[:_DIGESTED_ELEMENTS].cpu()
    return bytes(_view(tensor).flat[:_DIGESTED_ELEMENTS].tobytes())


def add(a: Size | None, b: Size | None) -> Size | None:
    """What is unknown of either is unknown of both."""
    if a is None or b is None:
        return None
    tokens = None if a.tokens is None or b.tokens is None else a.tokens + b.tokens
    return Size(a.examples + b.examples, tokens)


class _Read(NamedTuple):
    """What a step took from one loader."""

    batches: int
    size: Size | None
    shard: tuple[int, int] | None
    # Of the loader's first batch, if other ranks may load that too.
    digest: int | None

    @property
    def form(self) -> Hashable:
        return self.batches, self.size and self.size.examples, self.shard


def _may_share(shard: tuple[int, int] | None) -> bool:
    return _sharing.world_size() > (shard[1] if shard else 1)


def _identify(sampler: Any) -> Hashable:
    """A loop that makes its loaders afresh soon gives a new one the id of an old one."""
    try:
        hash(reference := weakref.ref(sampler))
    except TypeError:  # A list of batches, for one.
        return id(sampler)
    return reference


class Feed:
    """Counts what a loop takes from the DataLoader that feeds every step."""

    def __init__(self) -> None:
        # This step's and the last one's, by the loader's sampler.
        self._reads: dict[Hashable, _Read] = {}
        self._last_reads: dict[Hashable, _Read] = {}
        self._feeder: Hashable = None
        # In the last steps that the feeder had alone. One of them may have ended an epoch.
        self._usual: collections.deque[_Read] = collections.deque(maxlen=2)
        self._unsampled: dict[int, _sharing.Group] = {}  # By optimizer.
        self.group: _sharing.Group | None = None

    def add(self, sampler: Any, batch: Any) -> None:
        size = measure(batch)
        # Then the first dimension is another one, such as time.
        if size and size.examples > (getattr(sampler, "batch_size", None) or 0):
            size = None
        loader = _identify(sampler)
        if read := self._reads.get(loader):
            read = _Read(read.batches + 1, add(read.size, size), read.shard, read.digest)
        elif read := self._last_reads.get(loader):
            read = _Read(1, size, read.shard, read.digest)
        else:
            shard = _sharing.find_shard(sampler)
            read = _Read(1, size, shard, _digest(batch) if _may_share(shard) else None)
        self._reads[loader] = read

    def take(self, optimizer: Any) -> Size | None:
        """For a step that ends. None for a loader that is read in bursts, or ahead of time."""
        reads, last_reads = self._reads, self._last_reads
        self._reads, self._last_reads = {}, reads
        if read := reads.get(self._feeder):
            if len(reads) == 1:
                self._usual.append(read)
                return read.size
            # Another loader validates, unless it has stood in for some of the batches.
            return read.size if read.batches >= max(each.batches for each in self._usual) else None
        # A loader that is made afresh for each epoch gives what the last one gave.
        forms = {each.form for each in self._usual if self._feeder is not None}
        heirs = [read for read in reads.values() if read.form in forms]
        self._feeder = None
        if len(reads) != 1:
            return heirs[0].size if len(heirs) == 1 else None
        [(self._feeder, read)] = reads.items()
        self._usual.extend([read] * 2)
        last_group, self.group = self.group, self._find_group(optimizer, read)
        # A new group counts from the next step, when every rank has had the time to enrol.
        is_enrolled = self.group is None or self.group is last_group
        return read.size if (heirs or self._feeder in last_reads) and is_enrolled else None

    def _find_group(self, optimizer: Any, read: _Read) -> _sharing.Group | None:
        if not _may_share(read.shard):
            return None
        if read.shard:
            # Ranks with files of their own, such as each host's, have equal shards of other data.
            return _sharing.join(f"shard {read.shard}", read.digest)
        if id(optimizer) not in self._unsampled:
            self._unsampled[id(optimizer)] = _sharing.find_group(optimizer, read.digest)
        return self._unsampled[id(optimizer)]
