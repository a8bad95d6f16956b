"""What Wick's CUDA kernels cost on the emulator, in an MLP's step and in work that is easily slow.

Usage: costs.py BUILD [WORKLOAD...]

These are counts of PTX, and say nothing of time. tests/emulator/costs.hpp has the definitions, and
wick_nodes.cpp the notation. It fails if a workload is past a limit. A WORKLOAD that is named has
no limits, and its whole table is printed.
"""

import math
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The last three are smaller than in run.py, so that the emulator takes only seconds.
MLPS = {
    "tiny": "2-32-32-1:32:tanh:mse:adam:float32",
    "mnist": "784-256-128-10:128:relu:cross_entropy:adam:float32",
    "large": "784-512-512-10:256:relu:cross_entropy:adam:float32",
    "narrow": "32-64-64-64-16:16384:relu:mse:adam:bfloat16",
    "wide": "256-512-512-512-200:512:relu:cross_entropy:adam:bfloat16",
}
BYTES_OF = {"bool": 1, "bfloat16": 2, "float32": 4, "float64": 8, "int64": 8}


@dataclass
class Kernel:
    """A row of the emulator's table."""

    name: str
    launches: int
    asked: int
    moved: int
    least: int
    worst_conflict: int
    longest: int


@dataclass
class Call:
    kernels: list[Kernel]
    table: str
    operand_bytes: int  # of the plan's instructions

    def total(self, column: str) -> int:
        return sum(getattr(kernel, column) for kernel in self.kernels)

    def has(self, name: str) -> bool:
        return any(kernel.name == name for kernel in self.kernels)


def operand_bytes(trace: str) -> int:
    launched = re.findall(r"^  as launched\n((?:    .*\n)*)", trace, re.M)
    operands = re.findall(r"s\d+ (\w+)\[([\d, ]*)\]", "".join(launched))
    return sum(
        BYTES_OF[dtype] * math.prod(map(int, re.findall(r"\d+", shape)))
        for dtype, shape in operands
    )


def measure(build: Path, workload: str, calls_before: int = 0) -> Call:
    emulator = Path(__file__).resolve().parent.parent / "tests/with_emulator"
    result = subprocess.run(
        [str(emulator), str(build / "bench/wick_nodes"), str(calls_before), workload, "costs"],
        env=os.environ | {"WICK_EMULATOR_DIR": str(build / "tests/emulator")},
        check=True,
        capture_output=True,
        text=True,
    )
    rows = [line.split() for line in result.stderr.splitlines()[1:]]
    kernels = [
        Kernel(row[0].removeprefix("wick_"), *(int(row[i]) for i in (2, 3, 4, 5, 8, 10)))
        for row in rows
    ]
    return Call(kernels, result.stderr, operand_bytes(result.stdout))


def check_mlps(build: Path) -> Iterator[str]:
    """Prints each step and its main kernels, and yields a message for each limit it is past."""
    print("| Step | Kernel | Moved, kB | Least, kB | Sectors used | Worst bank conflict |")
    print("|---|---|---|---|---|---|")
    for name, workload in MLPS.items():
        step = measure(build, workload, calls_before=2)  # by then the plan is a graph
        moved = step.total("moved")
        ratio = moved / step.operand_bytes
        print(f"| {name} | All, {ratio:.2f}× its operands | {moved // 1000:,}", end=" ")
        print(f"| {step.operand_bytes // 1000:,} | | |")
        if ratio > 1.5:
            yield f"{name} moves {ratio:.2f} times its operands"
        for kernel in sorted(step.kernels, key=lambda kernel: -kernel.moved):
            if kernel.name == "cuBLAS" or 20 * kernel.moved <= moved:
                continue
            used = kernel.asked / kernel.moved
            conflict = f"{kernel.worst_conflict}-way" if kernel.worst_conflict > 1 else "None"
            print(f"| | `{kernel.name}` × {kernel.launches} | {kernel.moved // 1000:,}", end=" ")
            print(f"| {kernel.least // 1000:,} | {used:.0%} | {conflict} |")
            if used < 0.9 or kernel.worst_conflict > 2:
                yield f"{name}: {kernel.name} uses {used:.0%} of its sectors; conflict: {conflict}"


def check_others(build: Path) -> Iterator[str]:
    mask = measure(build, "mask:100000")
    embedding = measure(build, "embedding:16384:32")
    pointwise = measure(build, "pointwise:8:32:16")
    depthwise = measure(build, "depthwise:4:16:16")
    # Only the scores grow with the square of the length. The rest cancels out here.
    short, long = (
        measure(build, f"attention:2:{length}:32").total("least") for length in (128, 256)
    )
    crossings = (long - 2 * short) / (2 * 4 * (256**2 - 2 * 128**2))
    scatters = [kernel for kernel in embedding.kernels if kernel.name.startswith("Scatter")]
    copies = [
        kernel for kernel in pointwise.kernels if kernel.name in ("Im2col", "Col2im", "Transpose")
    ]

    print("\n| Work | Count | Limit |\n|---|---|---|")
    for name, count, limit in [
        ("`x[mask]`: bytes moved for each element", mask.total("moved") / 100000, 110),
        (
            "An embedding's gradient, 15,360 paddings: the scatter's longest thread",
            max(k.longest for k in scatters),
            4000,
        ),
        ("A 1×1 convolution: im2col and transposing kernels", len(copies), 0),
        ("A depthwise convolution: launches", depthwise.total("launches"), 6),
        ("Attention: times that its scores cross memory", crossings, 6),
    ]:
        print(f"| {name} | {round(count):,} | {limit:,} |")
        if count > limit:
            yield name
    if mask.has("Sort"):
        yield "x[mask] sorts"


def main() -> None:
    build = Path(sys.argv[1])
    for workload in sys.argv[2:]:
        call = measure(build, workload, calls_before=2)
        print(f"{workload}\n{call.table}moved {call.total('moved')}, operands {call.operand_bytes}")
    if not sys.argv[2:] and (problems := [*check_mlps(build), *check_others(build)]):
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
