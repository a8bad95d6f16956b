"""Counts the nodes in the CUDA graph of one compiled call, on the emulator.

Usage: nodes.py BUILD [--check]

On a GPU, a call of cuBLAS may be several nodes. The counts say nothing about speed. With --check,
it takes only the workloads that have a limit, and fails if one is past it. wick_nodes.cpp has the
notation.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

LIMITS = {
    "2-32-32-1:32:tanh:mse:adam:float32": 3,
    "64-64-64-64-64-10:1000:gelu:cross_entropy:adam:float32": 3,
    **{f"head:{kind}": 3 for kind in ("bce", "nll", "smoothed", "sequences")},
    "784-256-128-10:128:relu:cross_entropy:adam:float32": 17,
    "layer_norm:4096:768": 4,
    "batch_norm:32:64:56": 6,
    "softmax:4096:768": 2,
    "conv:32:16:32": 10,
    "clip:40": 4,
    "depthwise:128:144:56": 6,
    "pointwise:32:64:56": 7,
    "lstm:32:32:128": 5 * 32,
    "lstm:20:16:512": 5 * 20,
}
OTHERS = ["conv:32:64:56", "gpt:16"]
CALLS = 4  # by the last, the plan has seen which of its operands move


def count_nodes(build: Path, workload: str) -> int:
    """The emulator runs only what is waited for, so even a large workload is quick to count."""
    emulator = Path(__file__).resolve().parent.parent / "tests/with_emulator"
    settings = {"WICK_EMULATOR_COUNTS": "1", "WICK_EMULATOR_DIR": str(build / "tests/emulator")}
    command = [str(emulator), str(build / "bench/wick_nodes"), str(CALLS), workload]
    log = subprocess.run(
        command, env=os.environ | settings, check=True, stderr=subprocess.PIPE, text=True
    ).stderr
    return int(re.findall(r"last_graph_nodes=(\d+)", log)[0])


def main() -> None:
    build, is_check = Path(sys.argv[1]), "--check" in sys.argv
    counts = {name: count_nodes(build, name) for name in [*LIMITS, *([] if is_check else OTHERS)]}
    print("| Workload | Nodes |\n|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count} |")
    if is_check and (past := [name for name in LIMITS if not 0 < counts[name] <= LIMITS[name]]):
        sys.exit(f"past its limit: {', '.join(past)}")


if __name__ == "__main__":
    main()
