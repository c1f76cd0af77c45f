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
from typing import Any

from stepscope._launcher import torch_store

# A rank that runs ahead may not see all the others at first.
_ROLL_CALLS = 3
_TWINS = "twins"
_SHARED_DIMENSION = re.compile(r"(tp|cp|sp|pp|mp|tensor|context|sequence|pipeline|model)(_|$)")


class Group:
    """The ranks that count the same batches. Never raises."""

    def __init__(self, name: str | None) -> None:
        """Without a name, this rank's part is unknown."""
        self._name = name
        self._place = self._ranks = _enrol(name, 1) if name else 0
        self._calls_left = _ROLL_CALLS if self._place else 0

    def divide(self, *counts: int | None) -> list[int | None]:
        """This rank's parts of a step's counts. The first ranks take the remainders."""
        self._call_roll()
        return [
            (count + self._ranks - self._place) // self._ranks
            if self._place and count is not None
            else None
            for count in counts
        ]

    def _call_roll(self) -> None:
        if self._name and self._calls_left:
            self._calls_left -= 1
            self._ranks = max(self._ranks, _enrol(self._name, 0))


class _Replicas(Group):
    """The ranks of DDP or FSDP, whose batches are their own unless any two may share one.

    Then all of them report no counts, since the sum of the rest would pass for the whole.
    """

    def __init__(self, shared_digest: int | None) -> None:
        """With the digest of its batch, if this rank has the means to share that."""
        has_twin = shared_digest is not None and _enrol(f"batch/{shared_digest}", 1) > 1
        self._name, self._calls_left = _TWINS, _ROLL_CALLS
        self._ranks = _enrol(_TWINS, 1) if has_twin else 0

    def divide(self, *counts: int | None) -> list[int | None]:
        self._call_roll()
        return [None if self._ranks else count for count in counts]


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
        _groups[name] = Group(name and f"{name}/{digest}")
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
        if not name and (groups := _find_data_parallel_groups(optimizer)):
            # Ranks that load one batch and have a further group may split its sequences. Or
            # each may train on all of it, as in a benchmark with one seed.
            if _TWINS not in _groups:
                _groups[_TWINS] = _Replicas(digest if _has_other_group(groups) else None)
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


def _find_data_parallel_groups(optimizer: Any) -> list[Any]:
    """Empty unless DDP or FSDP spreads every parameter over all ranks. It may scan the heap."""
    ranks = world_size()
    left, meshes = set(), {}
    for each in _parameters(optimizer):
        if _is_fully_sharded(each, ranks):
            meshes[id(each.device_mesh)] = each.device_mesh
        else:
            left.add(id(each))
    found = [group for mesh in meshes.values() for group in mesh.get_all_groups()]
    for wrapper in _find_wrappers() if left else ():
        # The second is that of FSDP's hybrid sharding.
        names = ("process_group", "_inter_node_pg")
        groups = [group for name in names if (group := getattr(wrapper, name, None))]
        if math.prod(group.size() for group in groups) == ranks:
            left -= set(map(id, wrapper.parameters()))
            found += groups
    return [] if left else found


def _has_other_group(groups: list[Any]) -> bool:
    c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
    known = [c10d.GroupMember.WORLD, *groups]
    return any(each.size() > 1 and each not in known for each in c10d._world.pg_map)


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
