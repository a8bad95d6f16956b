"""Times the step of wick_step.cpp in PyTorch.

Usage: torch_step.py DEVICE THREADS MODE WORKLOAD...

MODE is `eager`, or on a GPU `graphed` (a CUDA graph), `compiled` (torch.compile inside a graph)
or `tuned` (the same with max-autotune, and the optimizer compiled too).
"""

import sys
from collections.abc import Callable

import torch
from common import BATCHES, MlpSpec, microseconds_per_call
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}


def make_optimizer(name: str, net: nn.Module, mode: str) -> torch.optim.Optimizer:
    """The fastest form of each: fused where there is one, unless the compiler is to fuse it."""
    fused, capturable = mode != "tuned", mode != "eager"
    if name == "sgd":
        return torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9, fused=fused)
    if name == "rmsprop":
        return torch.optim.RMSprop(net.parameters(), 1e-3, foreach=True, capturable=capturable)
    return torch.optim.Adam(
        net.parameters(), 1e-3, fused=fused, foreach=not fused, capturable=capturable
    )


def as_graphs(step: Callable[[int], object]) -> Callable[[int], None]:
    """One graph for each batch, so that PyTorch pays for no copy of the input."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for i in range(3):
            step(i)
    torch.cuda.synchronize()
    graphs: list[torch.cuda.CUDAGraph] = []
    for i in range(BATCHES):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=graphs[0].pool() if graphs else None, stream=stream):
            step(i)
        graphs.append(graph)
    return lambda i: graphs[i % BATCHES].replay()


def time_step(spec: MlpSpec, device: torch.device, mode: str) -> float:
    net = nn.Sequential()
    for fan_in, fan_out in zip(spec.widths, spec.widths[1:], strict=False):
        if len(net) > 0:
            net.append(ACTIVATIONS[spec.activation]())
        net.append(nn.Linear(fan_in, fan_out, device=device))
    optimizer = make_optimizer(spec.optimizer, net, mode)
    xs = [torch.randn(spec.batch, spec.widths[0], device=device) for _ in range(BATCHES)]
    ys = [
        torch.randn(spec.batch, spec.widths[-1], device=device)
        if spec.is_regression
        else torch.randint(spec.widths[-1], (spec.batch,), device=device)
        for _ in range(BATCHES)
    ]
    criterion = nn.functional.mse_loss if spec.is_regression else nn.functional.cross_entropy

    def plain_loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return criterion(net(x), y)

    loss, update = plain_loss, optimizer.step
    if spec.is_bfloat16:
        loss = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)(loss)
    if mode in ("compiled", "tuned"):
        effort = "max-autotune-no-cudagraphs" if mode == "tuned" else None
        loss = torch.compile(loss, mode=effort, dynamic=False)
    if mode == "tuned":
        update = torch.compile(update)

    def step(i: int) -> None:
        optimizer.zero_grad()
        loss(xs[i % BATCHES], ys[i % BATCHES]).backward()
        update()

    wait = torch.cuda.synchronize if device.type == "cuda" else torch.cpu.synchronize
    return microseconds_per_call(step if mode == "eager" else as_graphs(step), wait)


if __name__ == "__main__":
    device_name, threads, chosen_mode, *workloads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    for workload in workloads:
        torch.compiler.reset()
        result = time_step(MlpSpec.parse(workload), torch.device(device_name), chosen_mode)
        print(workload, result, sep="\t", flush=True)
