"""Names PyTorch modules by their attribute paths, such as `transformer/h/0/attn`.

A module does not know its parent, so paths are found from above: from the roots, which are the
models that the job calls. Nothing here keeps a module alive.

The main model has no name. It is the first to be called that has parameters, unless the calling
functions hold one that trains more. Other roots go by their class, as `Discriminator_2`. A module
that is held in several places takes the path nearest to its caller, and a stray, which no model
holds, takes its caller's path and its own class.
"""

from __future__ import annotations

import inspect
import itertools
import os.path
import re
import threading
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

# Where torch.compile, FSDP and checkpoint_wrapper keep what they wrap.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
# The profiler does not escape all of these in its JSON.
_UNSAFE = re.compile(r'[/"\\\x00-\x1f]')


class _Entry(NamedTuple):
    # Ids are used again once a module is freed.
    module: weakref.ref[Any]
    # Several if the module is shared. None of them counts for a stray that has a caller.
    paths: list[str]
    is_stray: bool


class Roots:
    """The models that a job has called. Each keeps its name for as long as it lives."""

    def __init__(self) -> None:
        self._named: list[tuple[weakref.ref[Any], str]] = []

    def alive(self) -> list[tuple[Any, str]]:
        alive = [(root, name) for each, name in self._named if (root := each()) is not None]
        self._named = [(weakref.ref(root), name) for root, name in alive]
        return alive

    def add(self, module: Any) -> tuple[Any, str]:
        """Returns the root of a module that is being called, and its name."""
        # A job may call `model.forward`, or the model's parts, and so never the model.
        in_sight = _modules_in_sight()
        owners = (each for each in in_sight if any(part is module for part in each.modules()))
        root = _unwrapped(max(owners, key=lambda each: len(list(each.modules())), default=module))
        name = _class_name(root)
        weight = _weight(root)
        # Two losses may share a name, so that one which is made anew in each step keeps it.
        if any(weight):
            is_main = all(_weight(each) <= weight for each in in_sight)
            taken = {name for _, name in self.alive()}
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            names = itertools.chain([""] * is_main, [name], numbered)
            name = next(each for each in names if each not in taken)
        self._named.append((weakref.ref(root), name))
        return root, name


class Paths:
    """Those of one step, since a model may change between steps. Thread-safe."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._lock = threading.RLock()
        self._entries: dict[int, _Entry] = {}
        for root, name in roots.alive():
            self._add(root, name)

    def find(self, module: Any, caller: str | None) -> str | None:
        """`caller` is the path of the module that this thread is in."""
        entry = self._entry(module)
        if entry is None or (entry.is_stray and caller is not None):
            with self._lock:
                entry = self._adopt(module, caller)
        if entry is None:
            return None
        if len(entry.paths) == 1 or not caller:
            return entry.paths[0]
        near = caller.split("/")
        return max(entry.paths, key=lambda path: len(os.path.commonprefix([path.split("/"), near])))

    def _entry(self, module: Any) -> _Entry | None:
        entry = self._entries.get(id(module))
        return entry if entry and entry.module() is module else None

    def _adopt(self, module: Any, caller: str | None) -> _Entry | None:
        import torch

        inner = _unwrapped(module)
        known = self._entry(inner)
        if known and not (known.is_stray and caller is not None):
            # A wrapper that the model does not hold, such as DDP.
            self._entries[id(module)] = known._replace(module=weakref.ref(module))
        elif caller is not None:
            self._add(module, _join(caller, _class_name(inner)), is_stray=True)
        # What first shows up in backward, such as a compiled graph, belongs to the op around it.
        elif torch._C._current_graph_task_id() == -1:
            self._add(*self._roots.add(inner))
            if self._entry(inner):
                return self._adopt(module, None)
        return self._entry(module)

    def _add(self, top: Any, name: str, *, is_stray: bool = False) -> None:
        found: dict[int, _Entry] = {}
        for module, path in _walk(top, name, ()):
            entry = _Entry(weakref.ref(module), [], is_stray and module is top)
            found.setdefault(id(module), entry).paths.append(path)
        for key, entry in found.items():
            # What two models share is called by both.
            if old := self._entry(entry.module()):
                if old.is_stray:
                    old = entry
                old.paths.extend([path for path in entry.paths if path not in old.paths])
            self._entries[key] = old or entry


def _walk(module: Any, path: str, above: tuple[int, ...]) -> Iterator[tuple[Any, str]]:
    yield module, path
    above += (id(module),)
    wrapped = _wrapped_name(module)
    for name, child in list(module._modules.items()):
        if child is not None and id(child) not in above:
            yield from _walk(child, path if name == wrapped else _join(path, name), above)


def _join(path: str, name: str) -> str:
    name = _UNSAFE.sub("_", name)
    return f"{path}/{name}" if path else name


def _wrapped_name(module: Any) -> str | None:
    import torch

    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return "module"
    return next((name for name in _WRAPPED if name in module._modules), None)


def _unwrapped(module: Any) -> Any:
    while name := _wrapped_name(module):
        module = module._modules[name]
    return module


def _class_name(module: Any) -> str:
    import torch

    is_script = isinstance(module, torch.jit.ScriptModule)
    return _join("", module.original_name if is_script else type(module).__name__)


def _weight(model: Any) -> tuple[int, int]:
    """The main model has the most that is trained. Sizes would differ between a job's shards."""
    trained = [each.requires_grad for each in model.parameters()]
    return sum(trained) * model.training, len(trained)


def _modules_in_sight() -> list[Any]:
    """Those in the callers' variables, and in the attributes of their `self`."""
    import torch

    found = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__package__") == __package__:
            continue
        variables = _variables(frame)
        owner = variables.get("self")
        attributes = vars(owner) if type(owner).__dictoffset__ else {}
        for value in (*variables.values(), *attributes.values()):
            # `isinstance` would wake lazy proxies. A module may still be in its constructor.
            if issubclass(type(value), torch.nn.Module) and "_modules" in vars(value):
                found[id(value)] = value
    return list(found.values())


def _variables(frame: FrameType) -> dict[str, Any]:
    own = frame.f_locals
    variables = dict(own)
    # Before Python 3.13 a function keeps this snapshot, and so its tensors, until it returns.
    if type(own) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        own.clear()
    return variables
