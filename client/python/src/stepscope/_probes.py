"""Times what goes on inside the frameworks: loaders, compilation and garbage collection.

A probe is put in once its module has been imported, and stays for the life of the process.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

from stepscope import _batches, _scopes


class Listener(Protocol):
    def fetched(self, loader: int, batches: int, wait_s: float) -> None:
        """Called on the thread that waited."""


class _Totals:
    collection_s = 0.0
    collection_began = 0.0
    compilation_s = 0.0
    fetches = 0
    # Set by any optimizer. Compiled code may set it too, so it must not be read there.
    ran_optimizer = False


totals = _Totals()
# Why probes could not be put in.
problems: list[str] = []
# The threads that are inside a known loader.
fetching: set[int] = set()
# Given a DataLoader's sampler of batches, and each batch.
on_batch: Callable[[Any, Any], None] | None = None
# The threads that are inside a loader of accelerate, which reads one batch ahead.
_reading_ahead: set[int] = set()
_listeners: list[weakref.ref[Listener]] = []
# The starts and lengths of the latest compilations, which a later one may enclose.
_compilations: collections.deque[tuple[float, float]] = collections.deque(maxlen=4096)
_dynamo_ns: dict[str, float] = {}


def compilation_s() -> float:
    """So far. Resetting PyTorch's compiler sets it back."""
    if not _dynamo_ns:
        return totals.compilation_s
    forward_ns = _dynamo_ns.get("entire_frame_compile", 0)
    return totals.compilation_s + (forward_ns + _dynamo_ns.get("entire_backward_compile", 0)) / 1e9


def listen(listener: Listener) -> None:
    _listeners[:] = [*(each for each in _listeners if each()), weakref.ref(listener)]


def attach() -> None:
    """Puts in the probes whose modules have been imported since the last call. Never raises."""
    for name in [name for name in _waiting if name in sys.modules]:
        # Another thread may still be importing it.
        is_ready = not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False)
        if is_ready and (probe := _waiting.pop(name, None)):
            try:
                probe(sys.modules[name])
            except Exception as error:  # Another version of the framework.
                problems.append(repr(error))


def _on_collection(phase: str, _: object) -> None:
    if phase == "start":
        totals.collection_began = perf_counter()
    else:
        totals.collection_s += perf_counter() - totals.collection_began


def _add_compilation(duration_s: float) -> None:
    began = perf_counter() - duration_s
    totals.compilation_s += duration_s
    while _compilations and _compilations[-1][0] >= began:
        totals.compilation_s -= _compilations.pop()[1]
    _compilations.append((began, duration_s))


def _time_fetches(owner: Any, name: str, batches: int = 1) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def fetch(source: Any) -> Any:
        thread = threading.get_ident()
        if thread in fetching:  # One loader wraps another.
            return original(source)
        began = perf_counter()
        try:
            fetching.add(thread)
            batch = original(source)
            if on_batch and batches and thread not in _reading_ahead:
                on_batch(getattr(source, "_index_sampler", None), batch)
            return batch
        finally:
            fetching.discard(thread)
            totals.fetches += 1
            # A DataLoader shares this with its iterators.
            loader = id(getattr(source, "_index_sampler", source))
            for reference in _listeners:
                if listener := reference():
                    listener.fetched(loader, batches, perf_counter() - began)

    setattr(owner, name, fetch)


def _probe_data_loader(module: Any) -> None:
    _time_fetches(module._BaseDataLoaderIter, "__next__")
    _time_fetches(module.DataLoader, "__iter__", batches=0)


def _probe_accelerate(module: Any) -> None:
    if send := getattr(module, "send_to_device", None):
        module.send_to_device = functools.wraps(send)(functools.partial(_batches.move, send))
    for name in ("DataLoaderShard", "DataLoaderDispatcher"):
        if owner := getattr(module, name, None):
            _tell_batches_when_used(owner)


def _tell_batches_when_used(owner: Any) -> None:
    original = owner.__iter__

    @functools.wraps(original)
    def iterate(loader: Any) -> Iterator[Any]:
        batches = original(loader)
        while True:
            thread = threading.get_ident()
            is_inner = thread in _reading_ahead  # One loader wraps another.
            try:
                _reading_ahead.add(thread)
                batch = next(batches)
            except StopIteration:
                return
            finally:
                if not is_inner:
                    _reading_ahead.discard(thread)
            if on_batch and not is_inner and thread not in fetching:
                on_batch(getattr(loader, "_index_sampler", None), batch)
            yield batch

    owner.__iter__ = iterate


def _probe_optimizers(module: Any) -> None:
    def on_step(*_: object) -> None:
        totals.ran_optimizer = True

    module.register_optimizer_step_post_hook(on_step)
    # For good, since a compiled optimizer would be compiled again whenever its hooks change.
    if hasattr(sys.modules.get("torch.compiler"), "is_compiling"):  # From PyTorch 2.3.
        module.register_optimizer_step_pre_hook(_scopes.mark_closure)


def _probe_dynamo(module: Any) -> None:
    global _dynamo_ns
    _dynamo_ns = module.cumulative_time_spent_ns


def _probe_jax(module: Any) -> None:
    def on_event(name: str, duration_s: float, **_: object) -> None:
        if name.startswith("/jax/core/compile/"):
            _add_compilation(duration_s)

    module.register_event_duration_secs_listener(on_event)


def _probe_tf_function(module: Any) -> None:
    original = module._create_concrete_function

    @functools.wraps(original)
    def create(*arguments: Any, **keywords: Any) -> Any:
        began = perf_counter()
        try:
            return original(*arguments, **keywords)
        finally:
            _add_compilation(perf_counter() - began)

    module._create_concrete_function = create


def _iterator_probe(name: str, *other_methods: str) -> Callable[[Any], None]:
    def probe(module: Any) -> None:
        for method in ("__next__", *other_methods):
            _time_fetches(getattr(module, name), method)

    return probe


_TF_FETCHES = ("get_next", "get_next_as_optional")
_waiting: dict[str, Callable[[Any], None]] = {
    "gc": lambda _: gc.callbacks.append(_on_collection),
    "torch.utils.data.dataloader": _probe_data_loader,
    "accelerate.data_loader": _probe_accelerate,
    "torch.optim.optimizer": _probe_optimizers,
    "torch._dynamo.utils": _probe_dynamo,
    "jax.monitoring": _probe_jax,
    "tensorflow.python.data.ops.iterator_ops": _iterator_probe("OwnedIterator", *_TF_FETCHES),
    "tensorflow.python.distribute.input_lib": _iterator_probe(
        "DistributedIteratorBase", *_TF_FETCHES
    ),
    "tensorflow.python.eager.polymorphic_function.tracing_compilation": _probe_tf_function,
    "keras.src.backend.torch.trainer": _iterator_probe("TorchEpochIterator"),
}
