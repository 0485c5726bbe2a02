"""The memory that a run's local workers may use together."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

# The directory and the limit's file name, by the controller in /proc/self/cgroup. It is empty in cgroup version 2.
_CGROUP_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def get_memory_limit(root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """Return the smallest of the limits of the machine, this process's cgroups and its SLURM job, in bytes.

    Args:
        root: The directory that contains `proc` and `sys`.
        environment: The variables that describe the SLURM job.
    """
    from distributed.system import MEMORY_LIMIT  # Of all cgroups, Dask reads only the root.

    return min(filter(None, (MEMORY_LIMIT, *_iter_cgroup_limits(root), *_iter_slurm_limits(environment))))


def _iter_cgroup_limits(root: Path) -> Iterator[int]:
    membership_path = root / "proc/self/cgroup"
    for line in membership_path.read_text().splitlines() if membership_path.exists() else ():
        _, controllers, group_name = line.split(":", 2)
        group_path = Path(group_name.lstrip("/"))
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            directory_name, file_name = _CGROUP_FILES[controller]
            for ancestor in (group_path, *group_path.parents):
                with suppress(OSError, ValueError):  # A group without a limit has no file, or the value "max".
                    yield int(root.joinpath("sys/fs/cgroup", directory_name, ancestor, file_name).read_text())


def _iter_slurm_limits(environment: Mapping[str, str]) -> Iterator[int]:
    """Yield the job's limit, which a cluster may enforce without cgroups. SLURM's unit is MiB, and 0 means no limit."""
    with suppress(KeyError, ValueError):
        yield int(environment["SLURM_MEM_PER_NODE"]) << 20
    with suppress(KeyError, ValueError):
        yield int(environment["SLURM_MEM_PER_CPU"]) * int(environment["SLURM_CPUS_ON_NODE"]) << 20
