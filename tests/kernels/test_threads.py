"""The barrier, and how many threads run."""

import os
import platform
import re
from pathlib import Path

import pytest
from frozen_vocab.building.series import Series
from support.commands import run

OPERATIONS = Series().folder / "overlay/ggml/src/ggml-cpu/fv/threads"
ONE_CPU = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]


@pytest.mark.slow
def test_the_barrier_under_thread_sanitizer(tmp_path):
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-fsanitize=thread", f"-I{OPERATIONS}"]
    run("c++", *flags, Path(__file__).with_name("team.cpp"), "-o", tmp_path / "team")
    for threads in (2, 3, 8, 9, 20):
        # Older sanitizers cannot place their memory under newer kernels' randomised addresses.
        result = run("setarch", platform.machine(), "--addr-no-randomize", tmp_path / "team", threads)
        assert (result.stdout, result.stderr) == ("0 faults, 0 extra runs\n", "")


def test_the_default_thread_count_follows_the_affinity(tools, tiny_gguf):
    result = run(*ONE_CPU, tools / "llama-completion", "-m", tiny_gguf("C"), "-p", "a", "-n", 1)
    assert "n_threads = 1 " in result.stderr


def test_our_operations_start_no_more_threads_than_there_are_cpus(tools, tiny_gguf):
    def tasks(*prefix, threads, **settings):
        environment = {name: value for name, value in os.environ.items() if name != "FV_OVERSUBSCRIBE"}
        command = [tools / "llama-bench", "-m", tiny_gguf("C"), "-t", threads, "-p", 0, "-n", 1, "-r", 1]
        return re.findall(
            "fv tasks: .*", run(*prefix, *command, env=environment | settings | {"FV_COUNT_TASKS": "1"}).stderr
        )

    assert tasks(*ONE_CPU, threads=6) == tasks(threads=1) != tasks(*ONE_CPU, threads=6, FV_OVERSUBSCRIBE="1")


@pytest.mark.slow
def test_cgroup_quotas(tools, tmp_path):
    (tmp_path / "quota.cpp").write_text(
        '#include "ggml-usable-cpus.h"\n#include <iostream>\n#include <sstream>\n'
        "int main(int, char ** a) { std::istringstream groups(a[1]); std::cout << ggml_cpu_quota(groups, a[2]); }"
    )
    run("c++", "-std=c++17", f"-I{tools.parents[1] / 'src/ggml/src'}", tmp_path / "quota.cpp", "-o", tmp_path / "quota")
    old = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}
    cases = [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000", "cpu.max": "800000 100000"}, 3),
        ("0::/hidden/from/the/container", {"cpu.max": "20000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("5:cpuset:/x\n4:cpu,cpuacct:/x", old | {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("4:cpu,cpuacct:/", old | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, None),
        ("", {}, None),
    ]
    for number, (groups, files, wanted) in enumerate(cases):
        for name, text in files.items():
            (tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / str(number) / name).write_text(text + "\n")
        assert int(run(tmp_path / "quota", groups, tmp_path / str(number)).stdout) == (wanted or 2**31 - 1), groups


@pytest.mark.slow
def test_cgroup_memory_limits(tools, tmp_path):
    (tmp_path / "room.cpp").write_text(
        '#include "ggml-usable-memory.h"\n#include <iostream>\n#include <sstream>\n'
        "int main(int, char ** a) { std::istringstream groups(a[1]); std::cout << ggml_memory_quota(groups, a[2]); }"
    )
    run("c++", "-std=c++17", f"-I{tools.parents[1] / 'src/ggml/src'}", tmp_path / "room.cpp", "-o", tmp_path / "room")
    cases = [
        ("0::/", {"memory.max": "1000", "memory.stat": "anon 300\nfile 600"}, 700),
        ("0::/a", {"a/memory.max": "max", "memory.max": "500", "memory.stat": "file 1\nanon 900"}, 0),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "800", "memory/memory.stat": "rss 1\ntotal_rss 50"}, 750),
        ("0::/", {"memory.max": "max"}, 2**63 - 1),
    ]
    for number, (groups, files, wanted) in enumerate(cases):
        for name, text in files.items():
            (tmp_path / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / str(number) / name).write_text(text + "\n")
        assert int(run(tmp_path / "room", groups, tmp_path / str(number)).stdout) == wanted, groups
