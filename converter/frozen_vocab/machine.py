"""What this machine is."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

import psutil


def _cpuinfo(*fields: str) -> str:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^(?:{'|'.join(fields)})\s*: (.*)$", path.read_text("utf-8"), re.M) if path.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def cpu_name() -> str:
    return _cpuinfo("model name")


def cpu_features() -> str:
    return _cpuinfo("flags", "Features")


def usable_cpus() -> int:
    """Under this process's affinity mask and its cgroups' quotas."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = Path("/proc/self/cgroup")
    return min([cpus, *cpu_quotas(groups.read_text("utf-8") if groups.exists() else "", Path("/sys/fs/cgroup"))])


def cpu_quotas(groups: str, root: Path) -> Iterator[int]:
    """That of each group and each of its ancestors, with a part of a CPU counted as one."""
    for _, controllers, group in (line.split(":", 2) for line in groups.splitlines()):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (Path(group), *Path(group).parents):
            paths = (root / controllers / folder.relative_to("/") / name for name in files)
            with contextlib.suppress(OSError, ValueError):  # no such group in here, or no limit
                quota, period = (int(word) for path in paths for word in path.read_text("utf-8").split())
                if quota > 0:
                    yield -(-quota // period)


def default_threads() -> int:
    return min(usable_cpus(), psutil.cpu_count(logical=False) or usable_cpus())
