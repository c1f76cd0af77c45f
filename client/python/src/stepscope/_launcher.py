"""Who this process is, by what its launcher or its framework says."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stepscope._log import Warnings

# Those that train come first, so that rank 0 is one of them.
_TF_ROLES = {"chief": 0, "master": 0, "worker": 1}


@dataclass(frozen=True)
class Place:
    rank: int = 0
    world_size: int = 1
    role: str | None = None


def find_place(warnings: Warnings) -> Place:
    """The framework knows best: the children of a pod or of a Slurm task inherit its variables."""
    sources: tuple[tuple[str, Callable[[], Place | None]], ...] = (
        ("torch.distributed", _from_torch),
        ("JAX", _from_jax),
        ("TF_CONFIG", _from_tf_config),
        ("RANK and WORLD_SIZE", lambda: _from_variables("RANK", "WORLD_SIZE")),
        ("Open MPI", lambda: _from_variables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")),
        ("MPICH", lambda: _from_variables("PMI_RANK", "PMI_SIZE")),
        ("Slurm", lambda: _from_variables("SLURM_PROCID", "SLURM_NTASKS")),
    )
    for source, find in sources:
        try:
            if place := find():
                return place
        except Exception as error:
            warnings.once(source, f"cannot take this worker's rank from {source}: {error!r}")
    return Place()


def _from_variables(rank_name: str, size_name: str) -> Place | None:
    # Some trainers export -1 for "not distributed".
    rank = int(os.environ.get(rank_name) or -1)
    return Place(rank, int(os.environ.get(size_name) or rank + 1)) if rank >= 0 else None


def _torch_distributed() -> Any:
    distributed = sys.modules.get("torch.distributed")
    is_up = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if is_up else None


def torch_store() -> Any:
    """That of the default process group, if that has several ranks."""
    distributed = _torch_distributed()
    if distributed and distributed.get_world_size() > 1:
        return distributed.distributed_c10d._get_default_store()
    return None


def _from_torch() -> Place | None:
    if distributed := _torch_distributed():
        return Place(distributed.get_rank(), distributed.get_world_size())
    return None


def jax_is_up() -> bool:
    """Asking JAX anything sooner would make it claim the accelerators."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized())


def _from_jax() -> Place | None:
    jax = sys.modules.get("jax")
    if not jax:
        return None
    # A TPU pod needs no `initialize()`. Without that, one process may be a launcher's rank.
    is_initialized = getattr(jax.distributed, "is_initialized", bool)()
    if is_initialized or (jax_is_up() and jax.process_count() > 1):
        return Place(jax.process_index(), jax.process_count())
    return None


def _from_tf_config() -> Place | None:
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if not config.get("task"):
        return None
    role, index = config["task"]["type"], int(config["task"].get("index", 0))
    sizes = {name: len(hosts) for name, hosts in config.get("cluster", {}).items()}
    size = sum(sizes.values())
    # An evaluator is not listed in the cluster, and follows it.
    roles = sorted(sizes, key=lambda name: (_TF_ROLES.get(name, 2), name))
    before = roles[: roles.index(role)] if role in roles else roles
    rank = sum(sizes[name] for name in before) + index
    return Place(rank, max(size, rank + 1), role)
