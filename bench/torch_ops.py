"""Times the rows of wick_ops.cpp in PyTorch.

Usage: torch_ops.py DEVICE THREADS
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial

import torch
from common import microseconds_per_call

DEVICE = torch.device(sys.argv[1])
THREADS = int(sys.argv[2])
BATCHED = [
    [8, 16, 16, 16],
    [16, 64, 64, 64],
    [32, 128, 128, 128],
    [8, 256, 512, 128],
    [4, 512, 512, 512],
    [2, 1024, 1024, 1024],
]


def row(name: str, op: Callable[[], object]) -> None:
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else torch.cpu.synchronize
    print(name, microseconds_per_call(lambda _: op(), wait), sep="\t", flush=True)


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE)


def streaming_ops() -> None:
    a, b, bias, column = randn(1024, 1024), randn(1024, 1024), randn(1024), randn(1024, 1)
    row("add 1024x1024", lambda: a + b)
    row("add a row", lambda: a + bias)
    row("multiply by a column", lambda: a * column)
    row("exp", a.exp)
    row("tanh", a.tanh)
    row("transposed copy", lambda: a.T.contiguous())
    row("sum, first axis", lambda: a.sum(0))
    row("sum, last axis", lambda: a.sum(1))
    row("softmax", lambda: a.softmax(1))
    for millions in (10, 100):
        x = torch.rand(millions * 1_000_000, device=DEVICE)
        row(f"copy {millions}M", x.clone)
        row(f"exp {millions}M", x.exp)
        row(f"sum {millions}M", x.sum)


def products() -> None:
    for n in (512, 1024):
        product = partial(torch.matmul, randn(n, n), randn(n, n))
        row(f"matmul {n}", product)
        if DEVICE.type == "cpu":
            torch.set_num_threads(1)
            row(f"matmul {n}, one thread", product)
            torch.set_num_threads(THREADS)
    for sizes in BATCHED:
        batch, m, k, n = sizes
        row(f"bmm {sizes}", partial(torch.bmm, randn(batch, m, k), randn(batch, k, n)))


def pieces() -> None:
    x = randn(2000, 32, 64).requires_grad_()

    def there_and_back(parts: Sequence[torch.Tensor]) -> None:
        torch.autograd.grad(parts, x, [torch.ones_like(parts[0])] * len(parts))

    row("2000 pieces by split, and backward", lambda: there_and_back(x.split(1)))
    row("2000 pieces by unbind, and backward", lambda: there_and_back(x.unbind()))
    # PyTorch's backward pass through x[t] is quadratic, and takes seconds, so that row is left out.


def transfers(n: int) -> None:
    far = randn(n, n)
    host = far.cpu()
    row(f"to device {n}", lambda: host.to(DEVICE))
    row(f"to host {n}", far.cpu)
    row(f"there and back {n}", lambda: host.to(DEVICE).cpu())


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    streaming_ops()
    products()
    pieces()
    if DEVICE.type != "cpu":
        transfers(512)
        transfers(1024)
