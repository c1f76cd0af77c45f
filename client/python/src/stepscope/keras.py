"""The hook for `Model.fit`, on any backend."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import keras

from stepscope import _probes
from stepscope._batches import Size
from stepscope._driver import Driver
from stepscope._hook import Hook, HookOptions
from stepscope._pusher import Pusher

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Callback"]


class Callback(keras.callbacks.Callback):
    """`model.fit(data, callbacks=[stepscope.keras.Callback("resnet")])`.

    Steps are numbered from 0 across epochs. Validation is a phase. It works with `tf_keras` too.

    Args:
        model: the name that queries use.
        batch_size: this worker's, for throughput.
        options: see HookOptions.
    """

    # Keras otherwise waits for the device after every batch.
    async_safe = True

    def __init__(
        self, model: str, *, batch_size: int | None = None, **options: Unpack[HookOptions]
    ) -> None:
        super().__init__()
        self._supports_tf_logs = True  # The same, for Keras 2.
        self._hook = Hook(model, keras.backend.backend(), **options)
        self._batch_size = batch_size
        self._samples: int | None = None  # In an epoch, if that is known.
        self._driver = Driver(self._hook)
        self._batches = 1  # In a step.
        # Within the epoch.
        self._begun = self._ended = -1
        # Within this `fit`, for gradient accumulation.
        self._batches_done = 0

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._hook.pusher

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps work that is no step's, such as "checkpoint"."""
        return self._hook.phase(name)

    def set_model(self, model: Any) -> None:
        if isinstance(model, keras.Model):
            super().set_model(model)
        else:  # It is of tf_keras, whatever the backend of Keras 3 is.
            self._model, self._hook.framework = model, "tensorflow"

    def on_train_begin(self, logs: Any = None) -> None:
        self._driver.begin_training()
        self._batches = int(getattr(self._model, "steps_per_execution", None) or 1)
        self._batches_done = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begun = self._ended = -1
        self._driver.enter_phase(None)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        # The end of a batch is told late, on another thread. So a step lasts until the next
        # begins, and its trace holds the fetching of a batch.
        self._driver.end_step()
        self._begun = batch
        # An epoch's last step may have fewer.
        batches = min(self._batches, ((self.params or {}).get("steps") or 2**62) - batch)
        self._driver.begin_step()
        if size := self._batch_size:
            left = (self._samples or 2**62) - batch * size
            self._driver.count(Size(max(min(size * max(batches, 1), left), 0)))
        self._note_accumulation(batches)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._ended = max(self._ended, batch)

    def on_test_begin(self, logs: Any = None) -> None:
        self._end_last_step()
        self._driver.enter_phase("validation")

    def on_test_end(self, logs: Any = None) -> None:
        self._driver.enter_phase(None)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end_last_step()

    def on_train_end(self, logs: Any = None) -> None:
        self._end_last_step()
        self._driver.end_training()

    # tf_keras asks these three of every callback.
    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return False

    def _implements_predict_batch_hooks(self) -> bool:
        return False

    def _note_accumulation(self, batches: int) -> None:
        optimizer = getattr(self._model, "optimizer", None)
        if cycle := getattr(optimizer, "gradient_accumulation_steps", None):
            before, self._batches_done = self._batches_done, self._batches_done + batches
            _probes.totals.ran_optimizer = before // cycle != self._batches_done // cycle

    def _end_last_step(self) -> None:
        # Data of unknown length ends with a batch that begins and finds nothing.
        known_length = (self.params or {}).get("steps") is not None
        self._driver.end_step(completed=known_length or self._ended >= self._begun)
