"""How evenly each operation's tasks divide among any number of threads. It counts, and times nothing.

    python examples/count_tasks.py c.gguf 8 16 32 64

A figure is the share of the threads' time that is filled if all of an operation's tasks are equally long.
"""

import collections
import math
import os
import re
import subprocess
import sys

import frozen_vocab
from tabulate import tabulate

model, *thread_counts = sys.argv[1:]
environment = os.environ | {"FV_COUNT_TASKS": "1", "FV_OVERSUBSCRIBE": "1", "OMP_WAIT_POLICY": "passive"}
rows: dict[tuple[str, str], list[str]] = collections.defaultdict(list)
for threads in map(int, thread_counts):
    command = [
        str(frozen_vocab.library_path() / "llama-bench"),
        "-m",
        model,
        "-t",
        str(threads),
        "-r",
        "1",
        "--no-warmup",
    ]
    result = subprocess.run(
        [*command, "-pg", "512,1", "-p", "0", "-n", "0"], env=environment, capture_output=True, check=True
    )
    counts = collections.defaultdict(list)
    for name, tokens, tasks in re.findall(r"fv tasks: (\w+) (\d+) (\d+)", result.stderr.decode()):
        counts["decode" if tokens == "1" else "prefill", name].append(int(tasks))
    for key, tasks in counts.items():
        filled = [count / threads / math.ceil(count / threads) for count in tasks]
        rows[key].append(f"{len(filled) / sum(1 / share for share in filled):.0%}")
print(tabulate([[*key, *cells] for key, cells in sorted(rows.items())], ["", "", *thread_counts], "github"))
