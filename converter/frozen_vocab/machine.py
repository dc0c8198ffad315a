"""What this machine is."""

import platform
import re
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
    """Under this process's affinity mask and its cgroup's quota."""
    from loky import cpu_count

    return int(cpu_count())


def default_threads() -> int:
    return min(usable_cpus(), psutil.cpu_count(logical=False) or usable_cpus())
