"""Times Wick beside PyTorch, JAX and ONNX Runtime in one run, and prints tables of ratios.

  steps         the MLP training step: eager, compiled and through `fit`
  bfloat16      the same for wide MLPs under autocast, and in float32
  narrow        the same for narrow MLPs on batches of thousands
  drawn         the same for MLPs of random widths, depths, batches, activations and optimizers
  ops           a few large single ops, on any device
  every_op      every op, layer, loss and optimizer on the CPU, the worst first (see op_cases.py)
  models        CNNs and transformers: a training step, its peak memory, and inference
  drawn_models  the same for models of random sizes, and a loss with second derivatives
  everyday      the models of six programs of pytorch/examples, beside PyTorch as they run it
  frozen        small frozen models beside fixed-size Eigen, and drawn ones beside ONNX Runtime
  export        models as export_c prints them, beside their frozen forms
  whole         the fashion_mnist example, from process start
  build         a small trainer: its time to compile, its size, and its time to start

Each program is run several times, in turn with the others, and the median is shown.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import op_cases

HERE = Path(__file__).resolve().parent
Command = list[str | Path]
Times = dict[str, dict[str, float]]  # microseconds, by row and then by contestant
Samples = dict[str, dict[str, list[float]]]

PEERS = "torch jax optax onnxruntime onnxscript"
WORKLOADS = {
    "tiny": "2-32-32-1:32:tanh:mse:adam:float32",
    "mnist": "784-256-128-10:128:relu:cross_entropy:adam:float32",
    "large": "784-1024-1024-10:512:relu:cross_entropy:adam:float32",
}
NARROW_WORKLOADS = {
    spec: f"{spec}:tanh:mse:adam:float32"
    for spec in ["16-48-48-3:16384", "3-64-64-64-1:4096", "8-16-16-4:2048"]
} | {"24-64-64-10:8192, a classifier": "24-64-64-10:8192:tanh:cross_entropy:adam:float32"}
BFLOAT16_WORKLOADS = {
    f"{spec}, {dtype}": f"{spec}:relu:cross_entropy:adam:{dtype}"
    for spec in ["784-1024-1024-10:512", "512-2048-2048-100:1024"]
    for dtype in ["bfloat16", "float32"]
}
MODELS = [  # wick_models.cpp has the notation
    "cnn:128",
    "resnet:32:3:32:32",
    "transformer:64:128:4:4:16",
    "transformer:384:192:6:3:4",
]
EVERYDAY = [  # everyday_models.hpp has the notation
    "convnet:64",
    "vae:128",
    "dcgan:64:16",
    "superres:85:4",
    "sine:200:97",
    "words:10000:200",
]
GPU_WORKLOADS = {
    "narrow": "32-64-64-64-16:262144:relu:mse:adam:bfloat16",
    "wide": "1024-4096-4096-4096-1000:8192:relu:cross_entropy:adam:bfloat16",
}


def output_of(command: Command) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def medians(samples: Samples) -> Times:
    return {
        row: {contestant: statistics.median(values) for contestant, values in times.items()}
        for row, times in samples.items()
    }


def measure(commands: list[tuple[str, Command]], repeats: int) -> Times:
    """Each command prints lines of a row's name, perhaps a mode, and a time, with tabs between."""
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for _ in range(repeats):
        for contestant, command in commands:
            for line in output_of(command).splitlines():
                # As they come, so that a peer which crashes or hangs loses only its own times.
                print(contestant, line, sep="\t", file=sys.stderr, flush=True)
                row, *mode, value = line.split("\t")
                samples[row][" ".join([contestant, *mode])].append(float(value))
    return medians(samples)


def measure_in_turn(commands: dict[str, Command], rows: dict[str, str], repeats: int) -> Times:
    """Each command answers a line with a time. They take turns on every row, so that a slow spell
    of the machine falls on them all."""
    samples: Samples = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        pipe = subprocess.PIPE
        programs = {
            name: stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for name, command in commands.items()
        }
        for row, line in [*rows.items()] * repeats:
            for name, program in programs.items():
                assert program.stdin and program.stdout
                print(line, file=program.stdin, flush=True)
                if not (answer := program.stdout.readline()):
                    raise subprocess.CalledProcessError(program.wait(), f"{name}: {row}")
                samples[row][name].append(float(answer))
    return medians(samples)


def median_seconds(commands: list[Command], repeats: int) -> list[float]:
    def seconds(command: Command) -> float:
        start = time.perf_counter()
        output_of(command)
        return time.perf_counter() - start

    runs = [[seconds(command) for command in commands] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def shipped_bytes(program: Path) -> int:
    """The program and the libraries that it loads, but for those that every C++ program does."""
    libraries = re.findall(r"(\S+) => (/\S+)", output_of(["ldd", program]))
    common = ("libc.so", "libm.so", "libgcc_s.so", "libstdc++.so")
    files = [program, *(Path(path) for name, path in libraries if not name.startswith(common))]
    return sum(file.stat().st_size for file in files)


def print_table(rows: list[list[str]]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(cell.ljust(n) for cell, n in zip(row, widths, strict=True)), "|")
    print(flush=True)


def show(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:.1f} µs" if microseconds < 1000 else f"{microseconds / 1000:.2f} ms"


def draw_size(rng: random.Random, low: int, high: int) -> int:
    """Each doubling is as likely as the next."""
    return round(low * (high / low) ** rng.random())


def draw_models(count: int, seed: int) -> list[str]:
    between = partial(draw_size, random.Random(seed))
    drawn = []
    for i in range(count):
        heads = between(2, 6)
        width = heads * 8 * between(2, 8)
        kinds = [
            f"mlp:{between(16, 700)}:{between(1, 4)}:{between(8, 2000)}",
            f"resnet:{between(12, 48)}:{between(2, 3)}:{between(16, 40)}:{between(8, 32)}",
            f"transformer:{between(100, 600)}:{width}:{heads}:{between(1, 3)}:{between(1, 4)}",
            f"physics:{between(16, 100)}:{between(2, 4)}:{between(64, 4000)}",
        ]
        drawn.append(kinds[i % len(kinds)])
    return drawn


def draw_workloads(count: int, seed: int) -> dict[str, str]:
    rng = random.Random(seed)
    between = partial(draw_size, rng)
    drawn = []
    for _ in range(count):
        hidden = [between(8, 1000) for _ in range(rng.randint(1, 5))]
        widths = "-".join(str(width) for width in [between(2, 1000), *hidden, between(2, 100)])
        activation = rng.choice(["relu", "tanh", "sigmoid", "gelu"])
        loss = rng.choice(["mse", "cross_entropy"])
        optimizer = rng.choice(["adam", "sgd", "rmsprop"])
        drawn.append(f"{widths}:{between(4, 2000)}:{activation}:{loss}:{optimizer}:float32")
    return {spec.removesuffix(":float32"): spec for spec in drawn}


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.programs: Path = args.build / "bench"
        self.where = [args.device, str(args.threads)]
        self.repeats: int = args.repeats or 3
        self.on_cpu: bool = args.device == "cpu"

    def libtorch_flags(self) -> tuple[list[str], list[str]]:
        """For compiling, and for linking."""
        script = "import torch; print(torch.__path__[0])"
        root = Path(output_of([self.args.torch_python, "-c", script]).strip())
        library = (root / "lib/libtorch.so").resolve().parent
        headers = library.parent / "include"
        return (
            [f"-isystem{headers}", f"-isystem{headers}/torch/csrc/api/include"],
            [
                f"-L{library}",
                f"-Wl,-rpath,{library},--allow-shlib-undefined",
                "-ltorch",
                "-ltorch_cpu",
                "-lc10",
            ],
        )

    def libtorch_step(self) -> Path:
        source, program = HERE / "libtorch_step.cpp", self.programs / "libtorch_step"
        if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
            includes, libraries = self.libtorch_flags()
            output_of(["c++", "-std=c++20", "-O2", *includes, source, "-o", program, *libraries])
        return program

    def steps(self, workloads: dict[str, str]) -> None:
        contestants: dict[str, Command] = {"Wick": [self.programs / "wick_step", *self.where]}
        if self.on_cpu:
            contestants["libtorch"] = [self.libtorch_step(), str(self.args.threads)]
        modes = ["eager"] if self.on_cpu else ["eager", "graphed", "compiled", "tuned"]
        for mode in (mode for mode in modes if mode == "eager" or mode in self.args.peers):
            contestants[f"PyTorch {mode}"] = [
                self.args.torch_python,
                HERE / "torch_step.py",
                *self.where,
                mode,
            ]
        jax: Command = [self.args.jax_python, HERE / "jax_step.py", *self.where]
        if "jax" in self.args.peers:
            contestants["JAX"] = [*jax, "jit"]
            contestants["JAX scan"] = [*jax, "scan"]

        commands = [
            (name, [*command, *workloads.values()]) for name, command in contestants.items()
        ]
        times = measure(commands, self.repeats)

        baseline = "libtorch" if self.on_cpu else "PyTorch eager"
        columns = ["Wick eager", "Wick compiled", "Wick fit", "Wick first call"]
        columns += [name for name, _ in commands[1:]]
        table = [
            [
                "Step",
                *columns,
                f"{baseline} / eager",
                "fastest peer / compiled",
                "fastest peer / fit",
            ]
        ]
        for name, spec in workloads.items():
            row = times[spec]
            fastest = min(row[peer] for peer in contestants if not peer.startswith("Wick"))
            ratios = [
                row[baseline] / row["Wick eager"],
                fastest / row["Wick compiled"],
                fastest / row["Wick fit"],
            ]
            table.append(
                [name, *(show(row.get(c)) for c in columns), *(f"{r:.2f}×" for r in ratios)]
            )
        print_table(table)

    def ops(self) -> None:
        wick = self.programs / "wick_ops"
        commands: list[tuple[str, Command]] = [
            ("Wick", [wick, *self.where]),
            ("PyTorch", [self.args.torch_python, HERE / "torch_ops.py", *self.where]),
        ]
        if not self.on_cpu:
            commands.append(("Wick on the CPU", [wick, "cpu", str(self.args.threads)]))
        times = measure(commands, self.repeats)

        others = [name for name, _ in commands[1:]]
        table = [["Op", "Wick", *others, *(f"{other} / Wick" for other in others)]]
        for name, row in times.items():
            if "Wick" in row:
                ratios = [
                    f"{row[other] / row['Wick']:.2f}×" if other in row else "" for other in others
                ]
                table.append([name, *(show(row.get(c)) for c in ["Wick", *others]), *ratios])
        print_table(table)
        speedups = [row["PyTorch"] / row["Wick"] for row in times.values() if "PyTorch" in row]
        mean = statistics.geometric_mean(speedups)
        print(f"Lowest {min(speedups):.2f}×, geometric mean {mean:.2f}×")
        for op in ("copy", "exp", "sum"):
            small, large = (times[f"{op} {size}"]["Wick"] for size in ("10M", "100M"))
            speed = (4 if op == "sum" else 8) * 1e5 / large
            print(f"{op}: 100M took {large / small:.1f} times as long as 10M, at {speed:.0f} GB/s")
        print()

    def every_op(self) -> None:
        cases = [c for c in op_cases.cases(self.args.seed) if re.search(self.args.only, c["id"])]
        if not cases:
            sys.exit(f"no row matches {self.args.only}")
        # PyTorch's threads would spin long after a call, on the cores that Wick needs next.
        # And malloc is told to keep its memory, or page faults would be most of PyTorch's time on a
        # large result in one run, and none of it in the next.
        settings = ["KMP_BLOCKTIME=1", "GOMP_SPINCOUNT=20000"]  # for Intel's OpenMP, and for GNU's
        settings += ["MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={2**32}"]
        torch: Command = ["env", *settings, self.args.torch_python, HERE / "torch_every_op.py"]
        threads = str(self.args.threads)
        times = measure_in_turn(
            {"Wick": [self.programs / "wick_every_op", threads], "PyTorch": [*torch, threads]},
            {case["id"]: json.dumps(case) for case in cases},
            self.args.repeats or 1,
        )

        ratios = {name: row["PyTorch"] / row["Wick"] for name, row in times.items()}
        table = [["Op", "Wick", "PyTorch", "PyTorch / Wick"]]
        for name in sorted(ratios, key=lambda name: ratios[name]):
            table.append([name, *map(show, times[name].values()), f"{ratios[name]:.2f}×"])
        print_table(table)
        table = [["Size", "Rows", "Geometric mean", "Lowest", "Rows under 0.8×"]]
        for size in [*op_cases.SIZES, "all"]:
            if group := [ratios[case["id"]] for case in cases if size in (case["size"], "all")]:
                mean, slow = statistics.geometric_mean(group), sum(r < 0.8 for r in group)
                table.append(
                    [size, str(len(group)), f"{mean:.2f}×", f"{min(group):.2f}×", str(slow)]
                )
        print_table(table)

    def models(self, models: list[str], only_eager: bool = False) -> None:
        torch: Command = [self.args.torch_python, HERE / "torch_models.py", *self.where]
        modes = ["eager", "channels-last" if self.on_cpu else "graphed"]
        modes += ["compiled"] if "compiled" in self.args.peers else []
        peers = {f"PyTorch {mode}": [*torch, mode] for mode in modes}
        if "jax" in self.args.peers:
            peers["JAX"] = [self.args.jax_python, HERE / "jax_models.py", *self.where]
        if "onnx" in self.args.peers and self.on_cpu:
            peers["ONNX Runtime"] = [*torch, "onnx"]
        if only_eager:
            peers = {"PyTorch eager": peers["PyTorch eager"]}
        programs = {"Wick": [self.programs / "wick_models", *self.where], **peers}
        commands = [(name, [*command, *models]) for name, command in programs.items()]

        columns = ["Wick eager", "Wick compiled", *peers]
        table = [["Model", *columns, "PyTorch eager / eager", "best peer / compiled"]]
        for name, row in measure(commands, self.repeats).items():
            cells = [
                f"{row[c] / 2**20:.1f} MiB" if "memory" in name and c in row else show(row.get(c))
                for c in columns
            ]
            best = min(row[peer] for peer in peers if peer in row)
            ratios = [row["PyTorch eager"] / row["Wick eager"], best / row["Wick compiled"]]
            table.append([name, *cells, *(f"{ratio:.2f}×" for ratio in ratios)])
        print_table(table)

    def frozen(self) -> None:
        print(output_of([self.programs / "wick_frozen"]))
        between = partial(draw_size, random.Random(self.args.seed))
        models = [f"mlp:{between(16, 700)}:{between(1, 4)}:{between(1, 8)}" for _ in range(4)]
        models += [f"resnet:{between(8, 32)}:2:{between(16, 32)}:2", "transformer:32:64:2:2:1"]
        onnx: Command = [self.args.torch_python, HERE / "torch_models.py", "cpu", "1", "onnx"]
        wick: Command = [self.programs / "wick_models", "cpu", "1"]
        times = measure([("Wick", [*wick, *models]), ("ONNX", [*onnx, *models])], self.repeats)
        table = [["Model, on one thread", "Frozen", "ONNX Runtime", "ONNX Runtime / frozen"]]
        for name in models:
            ours, theirs = (times[f"{name} inference"][c] for c in ("Wick frozen", "ONNX"))
            table.append([name, show(ours), show(theirs), f"{theirs / ours:.2f}×"])
        print_table(table)

    def export(self) -> None:
        folder = self.args.build / "exported"
        folder.mkdir(exist_ok=True)
        print(output_of([self.programs / "wick_export", folder]))

    def whole(self) -> None:
        command: Command = [
            self.args.build / "examples/fashion_mnist",
            "--device",
            self.args.device,
            "--data",
            self.args.data,
        ]
        command = ["env", f"OMP_NUM_THREADS={self.args.threads}", *command]
        times = median_seconds([[*command, "--eager"], command], self.repeats)
        print_table(
            [["Whole run", "Eager", "Compiled"], ["fashion_mnist", *(f"{t:.2f} s" for t in times)]]
        )

    def build(self) -> None:
        package = self.args.build / "meson-uninstalled/wick-uninstalled.pc"
        patterns = ["include/wick", "*/include/wick", "*/*/include/wick"]
        folders = [found.parent for pattern in patterns for found in HERE.parent.glob(pattern)]
        wick = [
            *(f"-I{folder}" for folder in folders),
            f"-L{self.args.build}",
            *output_of(["pkg-config", "--libs", package]).split(),
        ]
        includes, libraries = self.libtorch_flags()
        flags = {
            self.programs / "small_trainer": wick,
            self.programs / "small_libtorch_trainer": ["-DUSE_LIBTORCH", *includes, *libraries],
        }
        compiler: Command = ["c++", "-std=c++20", "-O2", HERE / "small_trainer.cpp", "-o"]
        builds = median_seconds([[*compiler, p, *flags[p]] for p in flags], self.repeats)
        runs = median_seconds([[program] for program in flags], 21)

        table = [["A small trainer", "Wick", "libtorch", "libtorch / Wick"]]
        for name, unit, figures in [
            ("Compile and link", "s", builds),
            ("Size, with its libraries", "MB", [shipped_bytes(p) / 1e6 for p in flags]),
            ("Start, train ten steps and exit", "ms", [1000 * seconds for seconds in runs]),
        ]:
            ratio = f"{figures[1] / figures[0]:.1f}×"
            table.append([name, *(f"{figure:.1f} {unit}" for figure in figures), ratio])
        print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", default=["steps"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, help="3 by default, and 1 for every_op")
    parser.add_argument("--only", default="", help="a regular expression, for every_op's rows")
    peers = ["graphed", "compiled", "tuned", "jax", "onnx"]
    parser.add_argument(
        "--peers", nargs="+", choices=peers, default=peers, help="beside eager PyTorch"
    )
    parser.add_argument("--draws", type=int, default=10, help="how many models to draw")
    parser.add_argument("--seed", type=int, default=0, help="for drawing models and shapes")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="for `whole`")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch")
    parser.add_argument("--jax-python", default=sys.executable, help="one that has jax and optax")
    args = parser.parse_args()

    bench = Bench(args)
    tables = {
        "steps": lambda: bench.steps(WORKLOADS if bench.on_cpu else WORKLOADS | GPU_WORKLOADS),
        "narrow": lambda: bench.steps(NARROW_WORKLOADS),
        "bfloat16": lambda: bench.steps(BFLOAT16_WORKLOADS),
        "drawn": lambda: bench.steps(draw_workloads(args.draws, args.seed)),
        "ops": bench.ops,
        "every_op": bench.every_op,
        "models": lambda: bench.models(MODELS),
        "drawn_models": lambda: bench.models(draw_models(args.draws, args.seed)),
        "everyday": lambda: bench.models(EVERYDAY, only_eager=True),
        "frozen": bench.frozen,
        "export": bench.export,
        "whole": bench.whole,
        "build": bench.build,
    }
    if unknown := set(args.tables) - set(tables):
        parser.error(f"there is no table called {unknown.pop()}")
    try:
        for name in args.tables:
            tables[name]()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error}\nThe peers need `pip install {PEERS}`; see --help.")


if __name__ == "__main__":
    main()
