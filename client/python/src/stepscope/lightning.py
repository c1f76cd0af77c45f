"""The hook for Lightning's `Trainer`."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from stepscope import _batches, _endings, _probes, _sharing
from stepscope._driver import Driver
from stepscope._hook import Hook, HookOptions
from stepscope._pusher import Pusher
from stepscope._watch import Shadow

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Lightning comes as two packages, and each takes only callbacks of its own.
if TYPE_CHECKING or "pytorch_lightning" not in sys.modules:
    from lightning.pytorch import Callback as _Base
elif "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import Callback as _Base
else:
    _bases = (sys.modules[name].Callback for name in ("lightning.pytorch", "pytorch_lightning"))
    _Base = type("Callback", tuple(_bases), {})

__all__ = ["Callback"]


class Callback(_Base):
    """`Trainer(callbacks=[stepscope.lightning.Callback("resnet")])`.

    A step is the batches from one step of an optimizer to the next, so accumulated ones are
    one. It has the number that Lightning logs for it, and the examples and tokens of its batches.
    Validation and checkpoints are phases.

    Args:
        model: the name that queries use.
        options: see HookOptions.
    """

    def __init__(self, model: str, **options: Unpack[HookOptions]) -> None:
        super().__init__()
        self._driver = Driver(Hook(model, "torch", **options))
        self._transfer = Shadow()
        self._global_step = 0
        self._has_stepped = False  # An optimizer, in this training.

    @property
    def pusher(self) -> Pusher:
        """For its `stats`, `flush` and `set_device`."""
        return self._driver.hook.pusher

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Wraps work that is no step's, such as that of another callback."""
        return self._driver.hook.phase(name)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._driver.begin_training()
        self._has_stepped = False
        # No callback is told when a checkpoint has been written.
        self._driver.shadow.cover(trainer, "save_checkpoint", self._save)
        # Nor is one shown a batch while it is on the host.
        self._transfer.cover(trainer.strategy, "batch_to_device", _batches.move)
        self._driver.group = _find_group(trainer)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        if not self._driver.is_in_step:
            self._global_step = trainer.global_step
            # Under manual optimization, Lightning's logs count batches.
            number = (
                self._global_step
                if module.automatic_optimization
                else trainer.fit_loop.total_batch_idx
            )
            self._driver.begin_step(number)
        self._driver.count(_batches.measure(batch))

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        is_end = trainer.global_step != self._global_step
        if not module.automatic_optimization:
            # Raw optimizers go round Lightning's count, and a module may use none at all.
            is_end |= _probes.totals.ran_optimizer
            self._has_stepped |= is_end
            is_end |= not self._has_stepped
        if is_end:
            self._driver.end_step()

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        if self._driver.is_training:
            self._driver.enter_phase("validation")

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._driver.enter_phase(None)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        _endings.note(exception)
        self._driver.end_step(completed=False)
        self.on_train_end(trainer, module)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._transfer.lift()
        self._driver.end_training()

    def _save(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        with self.phase("checkpoint"):
            return original(*arguments, **keywords)


def _find_group(trainer: Any) -> _sharing.Group | None:
    """A strategy tells how the data is to be sharded, even if the loader is the user's to shard."""
    given = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
    shards = given.get("num_replicas") or trainer.world_size
    if shards >= trainer.world_size:
        return None
    return _sharing.join(f"lightning {given['rank']} of {shards}" if "rank" in given else None)
