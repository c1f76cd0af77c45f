"""When this process was launched, and what its run is called."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import socket
import sys
import tempfile
import time
from pathlib import Path

from stepscope._launcher import Place, torch_store

_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")
# What tells one launch of several processes from another, where no framework links them.
_LAUNCH_VARIABLES = (
    "MASTER_ADDR",
    "MASTER_PORT",
    "OMPI_MCA_ess_base_jobid",
    "PMIX_NAMESPACE",
    "PMI_KVSNAME",
    "TPU_WORKER_HOSTNAMES",
)
# A rank that starts later than this after the first rank's first step is of a new launch.
_LATEST_RANK_NS = 10 * 10**9
_TICK_NS = 10**7

_imported_ns = time.time_ns()
_runs: dict[str, str] = {}  # By model.


def is_interactive() -> bool:
    """In a notebook or at a prompt, each hook is a launch of its own."""
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def process_start_ns() -> int:
    try:
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError):  # Not Linux.
        return _imported_ns
    # The server tells a worker's processes apart by this, and several may start in one tick.
    return time.time_ns() - int(max(age_s, 0) * 1e9) - secrets.randbelow(_TICK_NS)


def given_run() -> str | None:
    """By the user or the launcher, who may give it to other launches too."""
    env = os.environ
    # Scripts often give torchrun one id for all jobs, and it calls those without one "none".
    given = env.get("STEPSCOPE_RUN") or env.get("SLURM_JOB_ID") or env.get("TORCHELASTIC_RUN_ID")
    return given if given != "none" or env.get("STEPSCOPE_RUN") else None


def find_run(model: str, place: Place) -> str:
    if given := given_run():
        return given
    if model not in _runs or (is_interactive() and place.world_size == 1):
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        _runs[model] = _agree(name, model, place) if place.world_size > 1 else name
    return _runs[model]


def _agree(name: str, model: str, place: Place) -> str:
    """The name that the first rank proposed. No rank waits for another."""
    cluster = json.loads(os.environ["TF_CONFIG"]).get("cluster", {}) if place.role else {}
    facts = [model, place.world_size, cluster, *map(os.environ.get, _LAUNCH_VARIABLES)]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
    with contextlib.suppress(Exception):
        key = f"stepscope/run/{model}"
        if (store := torch_store()) is not None:
            return str(store.compare_set(key, "", name).decode())
        jax = sys.modules.get("jax._src.distributed")
        if jax and (client := jax.global_state.client):
            with contextlib.suppress(RuntimeError):  # Another rank was first.
                client.key_value_set(key, name)
            return str(client.blocking_key_value_get(key, 1000))
        if _is_on_one_host(cluster):
            return _agree_in_file(name, digest, place.rank)
        eager = sys.modules.get("tensorflow.python.eager.context")
        if eager and (context := eager.context_safe()) and context.coordination_service:
            with contextlib.suppress(Exception):  # Another rank was first.
                context.set_config_key_value(key, name)
            return str(context.get_config_key_value(key, 1000))
    return f"launch-{digest}"


def _is_on_one_host(cluster: dict[str, list[str]]) -> bool:
    env = os.environ
    for local, whole in (
        ("LOCAL_WORLD_SIZE", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"),
        ("MPI_LOCALNRANKS", "PMI_SIZE"),
    ):
        if local in env:
            return env[local] == env.get(whole)
    hosts = {address.rpartition(":")[0] for role in cluster.values() for address in role}
    # Other hosts may name this one as their master.
    own = {"localhost", "127.0.0.1", "::1", "[::1]"}
    if hosts:
        return hosts <= own | {socket.gethostname()}
    return env.get("MASTER_ADDR", "localhost") in own and "TPU_WORKER_HOSTNAMES" not in env


def _agree_in_file(name: str, digest: str, rank: int) -> str:
    """The file has a name, its time and the ranks that took it. One that comes again is new."""
    import fcntl

    path = Path(tempfile.gettempdir(), f"stepscope-launch-{os.getuid()}-{digest}")
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+") as file:
        if os.fstat(file.fileno()).st_uid != os.getuid():
            raise PermissionError(path)
        fcntl.flock(file, fcntl.LOCK_EX)
        words = file.read().split()
        if (
            len(words) < 3
            or not _NAME.fullmatch(words[0])
            or str(rank) in words[2:]
            or process_start_ns() > int(words[1]) + _LATEST_RANK_NS
        ):
            words = [name, str(time.time_ns())]
        file.seek(0)
        file.write(" ".join([*words, str(rank)]))
        file.truncate()
    return words[0]
