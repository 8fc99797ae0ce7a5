"""The peak memory of `curricle eval`, with small traces and with large ones. It should hardly grow with their size.

python benchmarks/eval_memory.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TASKS, TRACE_BYTES = 240, 10**6
ALLOWED_GROWTH = 0.25  # As a share of the traces' size.
CONFIG = """harness = "harness"
[tasks]
train = "train.csv"
validation = "validation.csv"
test = "test.csv"
[rollout]
function = "agent.py:run"
"""
AGENT = """
def run(harness, task):
    return {{"score": 0, "feedback": "Wrong.", "trace": (task["input"] + " was looked up. ").ljust(50) * ({} // 50)}}
"""


def peak_megabytes(trace_bytes: int) -> float:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "harness").mkdir()
        (folder / "harness" / "prompt.md").write_text("Answer.")
        (folder / "curricle.toml").write_text(CONFIG)
        (folder / "agent.py").write_text(AGENT.format(trace_bytes))
        for split, size in {"train": 1, "validation": 1, "test": TASKS}.items():
            (folder / f"{split}.csv").write_text("input\n" + "".join(f"{split} {n}\n" for n in range(size)))
        command = [sys.executable, "-m", "curricle", "eval", "--details", "--output", "scores.csv"]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("curricle eval failed.")
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":
    small, large, total = peak_megabytes(50), peak_megabytes(TRACE_BYTES), TASKS * TRACE_BYTES / 1e6
    print(f"{TASKS} tasks: {small:.0f} MB with tiny traces, and {large:.0f} MB with {total:.0f} MB of traces.")
    sys.exit(large - small > ALLOWED_GROWTH * total)
