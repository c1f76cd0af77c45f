"""Ranks that work on the same batch, as in tensor, context and pipeline parallelism.

The server adds up the workers' counts, so each such rank reports only a part. Settings tell which
ranks belong together, but neither their order nor whether all of them load the batch. So those
that count it enrol in the process group's store, where none waits for another.
"""

from __future__ import annotations

import gc
import math
import os
import re
import sys
from typing import Any, Protocol

from stepscope._launcher import torch_store
from stepscope._log import logger

# A rank that runs ahead may not see all the others at first.
_ROLL_CALLS = 3
_TWINS = "twins"
_SHARED_DIMENSION = re.compile(r"(tp|cp|sp|pp|mp|tensor|context|sequence|pipeline|model)(_|$)")


class Group(Protocol):
    def divide(self, *counts: int | None) -> list[int | None]:
        """This rank's parts of a step's counts. Never raises."""


class _Roll:
    """The ranks that have enrolled under a name."""

    def __init__(self, name: str, *, enrols: bool = True) -> None:
        self._name, self._calls_left = name, _ROLL_CALLS
        # From 1, and 0 if this rank is not on the roll.
        self.place = self._ranks = _enrol(name, 1) if enrols else 0

    def call(self) -> int:
        if self._calls_left:
            self._calls_left -= 1
            self._ranks = max(self._ranks, _enrol(self._name, 0))
        return self._ranks


class _Sharers:
    """The ranks that count the same batches. The first of them take the remainders."""

    def __init__(self, name: str | None) -> None:
        """Without a name, this rank's part is unknown."""
        self._roll = _Roll(name) if name else None

    def divide(self, *counts: int | None) -> list[int | None]:
        if not self._roll or not self._roll.place:
            return [None] * len(counts)
        ranks, place = self._roll.call(), self._roll.place
        return [None if count is None else (count + ranks - place) // ranks for count in counts]


class _Replicas:
    """The ranks of DDP or FSDP, whose batches are their own unless any two load the same one.

    Those may each take some of its examples, or a slice of its sequences, or all of it. Then
    no rank reports counts, since the sum of the rest would pass for the whole.
    """

    def __init__(self, digest: int | None) -> None:
        self._twins = _Roll(_TWINS, enrols=_enrol(f"batch/{digest}", 1) > 1)
        if self._twins.place == 1:
            logger.warning(
                "stepscope: examples and tokens are not counted, since %s."
                " Use a DistributedSampler, or give the counts to Profiler.step().",
                "the ranks' batches cannot be compared"
                if digest is None
                else "several ranks load the same batch",
            )

    def divide(self, *counts: int | None) -> list[int | None]:
        return [None] * len(counts) if self._twins.call() else list(counts)


_groups: dict[str | None, Group] = {}


def _enrol(name: str, ranks: int) -> int:
    """How many have enrolled under the name, these included."""
    try:
        store: Any = torch_store()
        launch = os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
        return int(store.add(f"stepscope/sharing/{launch}/{name}", ranks))
    except Exception:  # There is no store, or its server has gone.
        return 0


def join(name: str | None, digest: int | None = None) -> Group:
    """A process enrols once under each name, with those whose batch then has the same digest."""
    if name not in _groups:
        _groups[name] = _Sharers(name and f"{name}/{digest}")
    return _groups[name]


def world_size() -> int:
    distributed: Any = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return int(distributed.get_world_size()) if is_up else 1


def find_shard(sampler: Any) -> tuple[int, int] | None:
    """The index and number of the shards of PyTorch's or accelerate's distributed sampler."""
    for _ in range(4):  # They wrap each other.
        for names in (("process_index", "num_processes"), ("rank", "num_replicas")):
            index, shards = (getattr(sampler, name, None) for name in names)
            if isinstance(index, int) and isinstance(shards, int):
                return index, shards
        inner = getattr(sampler, "batch_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner
    return None


def find_group(optimizer: Any, digest: int | None) -> Group:
    """By the parameters, for a loader without shards."""
    try:
        name = _name_by_mesh(optimizer)
        if not name and _is_data_parallel(optimizer):
            if _TWINS not in _groups:
                _groups[_TWINS] = _Replicas(digest)
            return _groups[_TWINS]
    except Exception:  # A mesh or a wrapper is of a kind that cannot be read.
        name = None
    return join(name, digest)


def _name_by_mesh(optimizer: Any) -> str | None:
    """For the ranks over which the parameters' device mesh spreads one batch, if it does."""
    parameters = _parameters(optimizer)
    meshes = {id(mesh): mesh for each in parameters if (mesh := getattr(each, "device_mesh", None))}
    # Nothing tells what the ranks outside a mesh do.
    for mesh in (each for each in map(_root, meshes.values()) if each.size() == world_size()):
        if mesh.mesh_dim_names:
            shared = [bool(_SHARED_DIMENSION.match(name.lower())) for name in mesh.mesh_dim_names]
        else:
            shared = [mesh.ndim == 1 and not _uses_fsdp()] * mesh.ndim
        places = zip(shared, mesh.get_coordinate(), strict=True)
        ranks = mesh.mesh[tuple(slice(None) if is_shared else at for is_shared, at in places)]
        if ranks.numel() > 1:
            return f"mesh {ranks.flatten().tolist()[0]}"
    return None


def _root(mesh: Any) -> Any:
    """A slice lacks the dimensions that divide no parameter, such as a pipeline's."""
    if hasattr(mesh, "_root_mesh"):
        return mesh._root_mesh or mesh
    # Older releases keep it apart.
    return sys.modules["torch.distributed.device_mesh"]._mesh_resources.get_root_mesh(mesh)


def _is_data_parallel(optimizer: Any) -> bool:
    """Whether DDP or FSDP spreads every parameter over all ranks. It may scan the heap."""
    ranks = world_size()
    left = {id(each) for each in _parameters(optimizer) if not _is_fully_sharded(each, ranks)}
    for wrapper in _find_wrappers() if left else ():
        # The second is that of FSDP's hybrid sharding.
        names = ("process_group", "_inter_node_pg")
        groups = [group for name in names if (group := getattr(wrapper, name, None))]
        if math.prod(group.size() for group in groups) == ranks:
            left -= set(map(id, wrapper.parameters()))
    return not left


def _parameters(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def _is_fully_sharded(parameter: Any, ranks: int) -> bool:
    """FSDP alone divides a parameter only along its mesh's last dimension."""
    mesh = getattr(parameter, "device_mesh", None)
    if mesh is None or mesh.size() != ranks or not _uses_fsdp():
        return False
    return all(each.is_replicate() for each in parameter.placements[:-1])


def _find_wrappers() -> list[Any]:
    """PyTorch keeps no list of them, and they are mostly made before the loop is followed."""
    names = (
        ("torch.nn.parallel", "DistributedDataParallel"),
        ("torch.distributed.fsdp", "FullyShardedDataParallel"),
    )
    classes = [
        each for module, name in names if (each := getattr(sys.modules.get(module), name, 0))
    ]
    for each in classes:
        classes.extend(type.__subclasses__(each))
    return [each for each in gc.get_referrers(*classes) if type(each) in classes]


def _uses_fsdp() -> bool:
    """`fully_shard` makes a subclass for each module, and by default a mesh without names."""
    for name in ("torch.distributed.fsdp", "torch.distributed._composable.fsdp"):
        if base := getattr(sys.modules.get(name), "FSDPModule", None):
            return bool(base.__subclasses__())
    return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_groups.clear)
