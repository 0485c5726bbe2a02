import pytest
from distributed.system import MEMORY_LIMIT

from phenomill.engine.execution.memory_limit import get_memory_limit


@pytest.mark.parametrize(
    ("membership", "limit_files", "environment", "expected"),
    [
        (None, {}, {}, MEMORY_LIMIT),
        ("0::/slurm/job/step\n", {"slurm/job/memory.max": "5000\n", "slurm/job/step/memory.max": "max\n"}, {}, 5000),
        ("0::/job\n", {"job/memory.max": "7000\n", "other/memory.max": "1000\n"}, {}, 7000),
        ("5:cpu,cpuacct:/other\n4:memory:/job:1\n", {"memory/job:1/memory.limit_in_bytes": "6000\n"}, {}, 6000),
        ("0::/\n", {}, {"SLURM_MEM_PER_NODE": "3"}, 3 << 20),
        ("0::/\n", {}, {"SLURM_MEM_PER_CPU": "3", "SLURM_CPUS_ON_NODE": "4"}, 12 << 20),
        ("0::/\n", {}, {"SLURM_MEM_PER_NODE": "0", "SLURM_MEM_PER_CPU": "3"}, MEMORY_LIMIT),
    ],
)
def test_get_memory_limit_returns_smallest_limit(tmp_path, membership, limit_files, environment, expected):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in limit_files.items()}
    for name, text in (contents | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert get_memory_limit(tmp_path, environment) == expected
