"""Data-parallel scaling on `large`: Wick on MPI beside PyTorch's DistributedDataParallel on gloo.

Run it with a Python that has torch. Every rank has one thread and 512 samples. Open MPI's mpirun
starts both sides, so their processes are bound to cores alike. The runs take turns, so that a
busy spell of the machine falls on all of them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS = 512
BATCHES = 8

# Both sides stay on this machine. The first two let Open MPI run as root, as in a container.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def torch_rank(meeting_file: str) -> None:
    """One rank of PyTorch's side, timed as data_parallel_step.cpp times Wick's."""
    import torch
    from torch import distributed, nn

    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    ranks = int(os.environ["OMPI_COMM_WORLD_SIZE"])
    distributed.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=ranks)
    torch.manual_seed(rank)
    net: nn.Module = nn.Sequential(
        nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    )
    if ranks > 1:  # Wick's single rank exchanges nothing either
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    adam = torch.optim.Adam(net.parameters(), fused=True)
    xs, ys = torch.randn(BATCHES, ROWS, 784), torch.randint(10, (BATCHES, ROWS))

    def one_round() -> float:
        start = time.perf_counter()
        for x, y in zip(xs, ys, strict=True):
            adam.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(net(x), y))
            adam.step()
        distributed.barrier()
        return time.perf_counter() - start

    one_round()
    seconds = statistics.median(one_round() for _ in range(7))
    if rank == 0:
        print(BATCHES * ROWS * ranks / seconds)
    distributed.destroy_process_group()


def samples_per_second(command: list[str], ranks: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            ["mpirun", "-n", str(ranks), *command], env=os.environ | SETTINGS, cwd=folder
        )
    return float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="Wick's build folder")
    parser.add_argument("--ranks", type=int, default=2, help="how many to compare with one")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--torch-rank", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.torch_rank:
        torch_rank(os.path.abspath("meeting"))
        return

    wick = str(flags.build.resolve() / "bench" / "data_parallel_step")
    commands = {
        "Wick, compiled": [wick, "compiled"],
        "Wick, eager": [wick, "eager"],
        "PyTorch": [sys.executable, os.path.abspath(__file__), "--torch-rank"],
    }
    rates: dict[tuple[str, int], list[float]] = {}
    for _ in range(flags.runs):
        for name, command in commands.items():
            for ranks in (1, flags.ranks):
                rates.setdefault((name, ranks), []).append(samples_per_second(command, ranks))

    print(f"| Samples a second | 1 rank | {flags.ranks} ranks | Ratio |\n|---|---|---|---|")
    for name in commands:
        one, many = (statistics.median(rates[name, ranks]) for ranks in (1, flags.ranks))
        # Runs that were neighbours in time met the same machine, so ratios are taken of those.
        ratios = [b / a for a, b in zip(rates[name, 1], rates[name, flags.ranks], strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {one:,.0f} | {many:,.0f} | {ratio} |")


if __name__ == "__main__":
    main()
