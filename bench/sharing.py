"""How Wick shares two cores: with another run, with a busy process, and among its own callers.

ninja -C build examples/fashion_mnist bench/wick_threads && python3 bench/sharing.py
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def seconds_to_train(build: Path, epochs: int, runs: int = 1, threads: int | None = None) -> float:
    """Starts `runs` of fashion_mnist at once, and gives the time until the last has ended."""
    command = [str(build / "examples/fashion_mnist"), "--device", "cpu", "--epochs", str(epochs)]
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    if threads is not None:
        env["OMP_NUM_THREADS"] = str(threads)
    start = time.perf_counter()
    processes = [
        subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        for _ in range(runs)
    ]
    errors = [process.communicate()[1] for process in processes]
    if any(process.returncode != 0 for process in processes):
        sys.exit(b"".join(errors).decode())
    return time.perf_counter() - start


def calls_per_second(build: Path, callers: int) -> float:
    return float(subprocess.check_output([str(build / "bench/wick_threads"), str(callers)]))


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def compare(
    title: str, unit: str, case: Callable[[], float], base: Callable[[], float], repeats: int
) -> None:
    """The two take turns, so that a slow spell of the machine falls on both."""
    pairs = [(case(), base()) for _ in range(repeats)]
    ours, theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(
        f"| {title} | {ours:.2f} {unit} | {theirs:.2f} {unit} | {ours / theirs:.2f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    parser.add_argument("--epochs", type=int, default=5, help="of each fashion_mnist run")
    parser.add_argument("--repeats", type=int, default=5, help="a figure is the median of these")
    args = parser.parse_args()

    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this needs two cores")
    os.sched_setaffinity(0, cores)  # the programs started from here inherit it

    print("| Case, against its base | Case | Base | Case / base |\n|---|---|---|---|")
    compare(
        "Two runs at once, against one alone",
        "s",
        lambda: seconds_to_train(args.build, args.epochs, runs=2),
        lambda: seconds_to_train(args.build, args.epochs),
        args.repeats,
    )
    with busy_process():
        compare(
            "Beside a busy process: the default threads, against one",
            "s",
            lambda: seconds_to_train(args.build, args.epochs),
            lambda: seconds_to_train(args.build, args.epochs, threads=1),
            args.repeats,
        )
    compare(
        "Two threads with a small model each, against one",
        "M calls/s",
        lambda: calls_per_second(args.build, 2) / 1e6,
        lambda: calls_per_second(args.build, 1) / 1e6,
        args.repeats,
    )


if __name__ == "__main__":
    main()
