"""The hook for Hugging Face's `Trainer`."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from transformers import TrainerCallback

from stepscope import _batches, _probes, _sharing
from stepscope._driver import Driver
from stepscope._hook import Hook, HookOptions
from stepscope._pusher import Pusher
from stepscope._stacks import walk

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Callback"]

_EVALUATION, _CHECKPOINT = "evaluation", "checkpoint"


class Callback(TrainerCallback):
    """`Trainer(..., callbacks=[stepscope.transformers.Callback("bert")])`.

    A step is one of the optimizer's, with all the batches that it accumulates. It has the number
    that the Trainer logs for it, and the examples and tokens of its `input_ids`. Evaluation and
    checkpoints are phases.

    Args:
        model: the name that queries use.
        options: see HookOptions.
    """

    def __init__(self, model: str, **options: Unpack[HookOptions]) -> None:
        self._driver = Driver(Hook(model, "torch", **options))

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._driver.hook.pusher

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps work that is no step's, such as that of another callback."""
        return self._driver.hook.phase(name)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._driver.begin_training()
        # The first batches go to the device before the first step begins.
        _probes.attach()
        # No callback is shown the batches.
        if trainer := _calling_trainer():
            self._driver.group = _find_group(trainer, args.process_index)
            self._driver.shadow.cover(trainer, "training_step", self._take_batch)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._driver.enter_phase(None)
        self._driver.begin_step(state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._driver.end_step()
        self._foresee(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._foresee(control)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._close(_EVALUATION)
        if self._driver.is_training and control.should_save:
            self._driver.enter_phase(_CHECKPOINT)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._close(_CHECKPOINT)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._driver.end_training()

    def _foresee(self, control: Any) -> None:
        """The Trainer tells of these only afterwards, and a long one must not pass for a hang."""
        if control.should_evaluate or control.should_save:
            self._driver.enter_phase(_EVALUATION if control.should_evaluate else _CHECKPOINT)

    def _close(self, name: str) -> None:
        # A later callback, or a new best metric, can ask for one that was not foreseen.
        if self._driver.is_training and not self._driver.is_in_phase:
            self._driver.name_gap(name)
        self._driver.enter_phase(None)

    def _take_batch(self, original: Any, model: Any, inputs: Any, *rest: Any, **more: Any) -> Any:
        self._driver.count(_batches.measure(inputs))
        return original(model, inputs, *rest, **more)


def _find_group(trainer: Any, rank: int) -> _sharing.Group | None:
    config = getattr(getattr(trainer, "accelerator", None), "parallelism_config", None)
    # There a rank is given slices of several ranks' sequences.
    if (getattr(config, "sp_size", None) or 1) > 1:
        return _sharing.join(None)
    # The Trainer also knows of a model that was loaded in shards, and of DeepSpeed's settings.
    tensor = trainer.get_tp_size() if hasattr(trainer, "get_tp_size") else 1
    ranks = max(tensor or 1, getattr(config, "tp_size", None) or 1)
    ranks *= getattr(config, "cp_size", None) or 1
    # accelerate gives the same batch to neighbours.
    return _sharing.join(f"trainer {rank // ranks} by {ranks}") if ranks > 1 else None


def _calling_trainer() -> Any:
    for frame in walk(inspect.currentframe()):
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if hasattr(type(caller), "training_step"):
                return caller
    return None
