"""Attaches Stepscope to a program that `stepscope run` has started, and to those that it starts.

stepscope.pth imports this as Python starts. Launchers and loaders' workers run it too, so it only
waits for the frameworks to be imported, and wraps the functions through which training begins. The
package itself is imported when one of those is first called.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` takes longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# By module: a class, its method, and the function of stepscope._attach that runs in its place.
_ENTRIES = {
    "torch.optim.optimizer": ("Optimizer", "_patch_step_function", "make_optimizer"),
    "transformers.trainer_callback": ("CallbackHandler", "on_train_begin", "begin_trainer"),
    "lightning.pytorch.trainer.trainer": ("Trainer", "fit", "fit_lightning"),
    "pytorch_lightning.trainer.trainer": ("Trainer", "fit", "fit_lightning"),
    "keras": ("Model", "fit", "fit_keras"),
    "tf_keras": ("Model", "fit", "fit_keras"),
}
# If no steps are found, these tell why.
_FRAMEWORKS = ("jax", "tensorflow", "torch")


def note(*words: str) -> None:
    """Tells `stepscope run`, if that is on this host: see client/cli/run/notes.h."""
    line = "\t".join(words).encode(errors="replace") + b"\n"
    try:
        with open(os.environ["STEPSCOPE_NOTES"], "r+b", buffering=0, opener=_to_append) as file:
            file.seek(0)
            if line not in file.read().splitlines(keepends=True):
                file.write(line)
    except (KeyError, OSError):
        pass


def _to_append(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_APPEND)


def _wrap(module: ModuleType, owner_name: str, method: str, replacement: str) -> None:
    import functools

    owner = getattr(module, owner_name)
    original = getattr(owner, method)

    @functools.wraps(original)
    def entry(*arguments: Any, **keywords: Any) -> Any:
        attach = _import_attach()
        call = functools.partial(getattr(attach, replacement), original) if attach else original
        return call(*arguments, **keywords)

    setattr(owner, method, entry)


def _import_attach() -> ModuleType | None:
    try:
        from stepscope import _attach
    except Exception as error:  # Such as a protobuf that is too old.
        note("problem", f"`import stepscope` failed: {error!r}")
        return None
    return _attach


class _Finder:
    """Leaves the finding to the others, and acts once the module has run."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ENTRIES and name not in _FRAMEWORKS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            self._follow(name, spec.loader)
        return spec

    def _follow(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ != name:  # A zip file has one loader for all.
                return
            if name in _FRAMEWORKS:
                note("imported", name)
                return
            try:
                _wrap(module, *_ENTRIES[name])
            except AttributeError as error:
                note("problem", f"this version of {name} is not known: {error}")

        loader.exec_module = exec_module


if os.environ.get("STEPSCOPE_ATTACH"):
    note("python")
    sys.meta_path.insert(0, _Finder())
