"""The limits of a control group, read from files like those that Linux shows."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import transom as tr
from tests.kernels.processes import run
from transom.kernels import limits, threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")


def version_2(cpus, size):
    return {
        "cgroup.controllers": "cpu memory",
        "cpu.max": f"{round(cpus * 100_000) if cpus else 'max'} 100000",
        "memory.max": size or "max",
        "memory.current": 0,
        "memory.stat": "inactive_file 0",
    }


def version_1(cpus, size):
    return {
        "cpu.cfs_quota_us": round(cpus * 100_000) if cpus else -1,
        "cpu.cfs_period_us": 100_000,
        "memory.limit_in_bytes": size or 2**63 - 4096,
        "memory.usage_in_bytes": 0,
        "memory.stat": "total_inactive_file 0",
    }


@pytest.fixture(params=[version_1, version_2])
def confine(request, tmp_path, monkeypatch):
    """`confine(*levels)` nests the process in groups, on a machine of 64 CPUs and 64 GB."""
    import proclimits

    def confine(*levels):
        own = "/job" * (len(levels) - 1)
        old = request.param is version_1
        kind = "cgroup cgroup rw,cpu,memory" if old else "cgroup2 cgroup2 rw"
        system = {
            "_PROC_SELF_CGROUP": f"{'1:cpu,memory' if old else '0:'}:{own or '/'}",
            "_PROC_SELF_MOUNTINFO": f"2 1 0:3 / {tmp_path} rw - {kind}",
            "_PROC_MEMINFO": "MemTotal: 62500000 kB",
            "_SYS_CPU_ONLINE": "0-63",
        }
        for name, text in system.items():
            (tmp_path / name).write_text(f"{text}\n", encoding="ascii")
            monkeypatch.setattr(proclimits._cgroup, name, tmp_path / name)
        for depth, level in enumerate(levels):
            folder = Path(tmp_path, *["job"] * depth)
            folder.mkdir(exist_ok=True)
            for name, text in request.param(*level).items():
                (folder / name).write_text(f"{text}\n", encoding="ascii")

    def forget():
        proclimits.clear_cache(), limits.memory.cache_clear(), limits._cpu_quota.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(threads, "_chosen", None)
    for name in ("TRANSOM_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name)
    forget()
    yield confine
    forget()


@linux
@pytest.mark.parametrize(
    ("quotas", "expected"),
    [([None], 16), ([2], 2), ([2.5], 3), ([0.1], 1), ([40], 16), ([None, 3, None], 3), ([4, 6], 4)],
)
def test_the_threads_follow_the_tightest_quota(confine, quotas, expected):
    confine(*[(quota, None) for quota in quotas])
    assert tr.get_num_threads() == expected


@linux
def test_a_setting_overrides_the_quota(confine, monkeypatch):
    confine((2, None))
    monkeypatch.setenv("TRANSOM_NUM_THREADS", "5")
    assert tr.get_num_threads() == 5


@linux
@pytest.mark.parametrize(
    ("sizes", "expected"), [([None], 64), ([2], 2), ([None, None, 3], 3), ([None, 1, 5], 1)]
)
def test_a_result_must_fit_the_tightest_group(confine, sizes, expected):
    confine(*[(None, size and size * 10**9) for size in sizes])
    with pytest.raises(MemoryError, match=f"but only {expected}.0 GB"):
        tr.patches(np.ones(4), 1, layout="W", padding=10**10)


def test_a_small_call_asks_for_no_limit():
    assert run("patches(); print('proclimits' in sys.modules)").endswith("False\n")
