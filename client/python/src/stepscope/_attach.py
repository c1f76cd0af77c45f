"""Gives hooks to a program that has none. _stepscope_boot calls these in place of the frameworks'.

Each takes the framework's function first, and calls it whatever else happens.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib
import inspect
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from _stepscope_boot import note
from stepscope import _claims
from stepscope._log import Warnings
from stepscope._loop import AFTER_TRAINING

_MODEL = os.environ["STEPSCOPE_ATTACH"]
_KERAS_BATCH_SIZE = 32

_warnings = Warnings()
# By framework. Each serves all that the process trains, which so stays one attempt.
_callbacks: dict[str, Any] = {}


def make_optimizer(original: Callable[[Any], None], optimizer: Any) -> None:
    original(optimizer)
    with _guard():
        from stepscope import _plain_loop

        _plain_loop.follow(_MODEL, optimizer)


def begin_trainer(original: Callable[..., Any], handler: Any, *rest: Any, **keywords: Any) -> Any:
    with _guard():
        callback = _callback("transformers")
        if callback and callback not in handler.callbacks:
            handler.add_callback(callback)
    return original(handler, *rest, **keywords)


def fit_lightning(original: Callable[..., Any], trainer: Any, *rest: Any, **keywords: Any) -> Any:
    with _guard():
        callback = _callback("lightning")
        if callback and callback not in trainer.callbacks:
            # Checkpoints come last.
            trainer.callbacks.insert(0, callback)
    return original(trainer, *rest, **keywords)


def fit_keras(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with _guard():
        if callback := _callback("keras"):
            call = inspect.signature(original).bind(*arguments, **keywords)
            given = call.arguments
            callback._batch_size, callback._samples = _find_keras_sizes(given)
            given["callbacks"] = [*_list_callbacks(given.get("callbacks")), callback]
            arguments, keywords = call.args, call.kwargs
    return original(*arguments, **keywords)


def _list_callbacks(given: Any) -> list[Any]:
    """Keras takes one, several or a CallbackList."""
    if isinstance(given, list | tuple) or given is None:
        return list(given or ())
    return list(given.callbacks) if type(given).__name__ == "CallbackList" else [given]


def _find_keras_sizes(given: dict[str, Any]) -> tuple[int | None, int | None]:
    """Of a batch and of an epoch. A dataset or a generator makes batches of its own."""
    data: Any = given.get("x")
    while isinstance(data, dict | list | tuple) and data:
        data = next(iter(data.values() if isinstance(data, dict) else data))
    shape = getattr(data, "shape", None)
    if not shape or given.get("steps_per_epoch"):
        return None, None
    samples = math.floor(shape[0] * (1.0 - (given.get("validation_split") or 0.0)))
    return given.get("batch_size") or _KERAS_BATCH_SIZE, samples


def _callback(framework: str) -> Any:
    """None if the program has a hook of its own."""
    if _claims.has_own_hook:
        return None
    if framework not in _callbacks:
        with _claims.attaching():
            module = importlib.import_module(f"stepscope.{framework}")
            _callbacks[framework] = module.Callback(_MODEL)
        # So that the verdict's wall time is that of the whole job.
        atexit.register(_callbacks[framework]._driver.name_gap, AFTER_TRAINING)
    return _callbacks[framework]


@contextlib.contextmanager
def _guard() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        note("problem", f"attaching failed: {error!r}")
        _warnings.once("attach", f"cannot attach to this program: {error!r}")
