"""Keeps gloo's asynchronous operations out of a trace, and records the waits for them instead.

Only Python can begin one that outlasts its step: DDP and compiled graphs wait for their own.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from stepscope._stacks import walk

# The server takes any name with this prefix for communication.
_WAIT = "c10d::wait"


def hide(undo: contextlib.ExitStack) -> None:
    """Until `undo` is closed."""
    import torch

    def cover(owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def call(*arguments: Any, **keywords: Any) -> Any:
            if any(map(_will_wait, walk(sys._getframe(1)))):
                return original(*arguments, **keywords)
            return around(original, *arguments, **keywords)

        # Or a compiled function that calls it would compile it too.
        dynamo = sys.modules.get("torch._dynamo")
        undo.callback(setattr, owner, name, vars(owner)[name])
        setattr(owner, name, dynamo.disable(call) if dynamo else call)

    c10d = torch._C._distributed_c10d
    for owner in (c10d.ProcessGroup, c10d.Backend):
        for name, method in list(vars(owner).items()):
            if "-> c10d::Work\n" in (method.__doc__ or ""):
                cover(owner, name, _begin)
    # The functional collectives keep their identity in this way, which compiled code checks.
    for space, name in _functional_collectives():
        cover(getattr(getattr(torch.ops, space), name), "_op", _begin)
    cover(c10d.Work, "wait", _wait)


@functools.cache
def _functional_collectives() -> set[tuple[str, str]]:
    import torch

    ops = (op.partition(".")[0].partition("::") for op in torch._C._dispatch_get_all_op_names())
    return {
        (space, name)
        for space, _, name in ops
        if space.startswith("_c10d_functional") and not name.startswith(("wait", "_"))
    }


def _will_wait(frame: FrameType) -> bool:
    """Whether it is a blocking call, or a communication hook of DDP's."""
    import torch

    code = frame.f_code
    if frame.f_globals is vars(torch.distributed.distributed_c10d):
        return code.co_name in ("send", "recv") or not frame.f_locals.get("async_op", True)
    # DDP insists on this name. Reading a frame's locals can keep them alive.
    return "bucket" in code.co_varnames[: code.co_argcount] + code.co_freevars and isinstance(
        frame.f_locals.get("bucket"), torch.distributed.GradBucket
    )


def _begin(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    import torch

    if not _is_for_gloo([*arguments, *keywords.values()]):
        return original(*arguments, **keywords)
    torch._C._autograd._enable_record_function(False)
    try:
        return original(*arguments, **keywords)
    finally:
        torch._C._autograd._enable_record_function(True)


def _wait(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    import torch

    with torch.profiler.record_function(_WAIT):
        return original(*arguments, **keywords)


def _is_for_gloo(arguments: list[Any]) -> bool:
    """A group may have a backend for each device. Where that cannot be told, it may be gloo."""
    import torch
    from torch.utils._pytree import tree_flatten

    c10d = torch._C._distributed_c10d
    leaves = tree_flatten(arguments)[0]
    device = next((each.device for each in leaves if torch.is_tensor(each)), torch.device("cpu"))
    if device.type == "cpu":
        return True
    try:
        # A functional collective names its group, after its kind of reduction.
        groups = [each for each in leaves if isinstance(each, c10d.ProcessGroup | c10d.Backend)]
        names = [each for each in leaves if isinstance(each, str)]
        group = groups[0] if groups else c10d._resolve_process_group(names[-1])
        backend = group._get_backend(device) if isinstance(group, c10d.ProcessGroup) else group
        return bool(backend.name() == "gloo")
    except Exception:
        return True
