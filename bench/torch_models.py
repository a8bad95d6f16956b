"""Times the steps of wick_models.cpp in PyTorch, and finds their peak memory.

On a GPU it times each as a CUDA graph too.

Usage: torch_models.py DEVICE THREADS
"""

import sys
from collections.abc import Callable
from itertools import accumulate

import torch
from common import microseconds_per_call
from torch import nn
from torch.nn import functional
from torch_step import as_graphs

VOCABULARY = 96


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def normed_convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = normed_convolution(inputs, outputs, 3, outputs // inputs)
        self.second = normed_convolution(outputs, outputs, 3, 1)
        is_same = inputs == outputs
        self.skip = nn.Identity() if is_same else normed_convolution(inputs, outputs, 1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.skip(x)).relu()


def peak_bytes(step: Callable[[int], None], adam: torch.optim.Adam, device: torch.device) -> int:
    """What tensors hold at the worst moment of a step, parameters and Adam's state included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step(0)
        return torch.cuda.max_memory_allocated()
    adam.zero_grad()
    with torch.profiler.profile(profile_memory=True) as profile:
        step(0)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]
    return 3 * sum(p.nbytes for p in adam.state) + max(accumulate(changes))


def report(
    name: str, model: nn.Module, loss: Callable[[], torch.Tensor], mode: str = "eager"
) -> None:
    device = torch.get_default_device()
    on_gpu = device.type == "cuda"
    adam = torch.optim.Adam(model.parameters(), fused=True, capturable=on_gpu)

    def step(_: int) -> None:
        adam.zero_grad()
        loss().backward()
        adam.step()

    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    print(name, mode, microseconds_per_call(step, wait), sep="\t")
    print(f"{name} memory", mode, peak_bytes(step, adam, device), sep="\t")
    if on_gpu:
        print(name, "graphed", microseconds_per_call(as_graphs(step), wait), sep="\t")


def time_cnn() -> None:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        return [
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]

    head = [
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Dropout(0.25),
        nn.Linear(128, 10),
    ]
    net = nn.Sequential(*stage(1, 32), *stage(32, 64), *head)
    x, y = torch.rand(128, 1, 28, 28), torch.randint(10, (128,))
    report("cnn", net, lambda: functional.cross_entropy(net(x), y))


def time_resnet(mode: str, layout: torch.memory_format) -> None:
    blocks = [Residual(32, 32), Residual(32, 64), Residual(64, 128)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    net = nn.Sequential(normed_convolution(3, 32, 3, 1), nn.ReLU(), *blocks, *head)
    net.to(memory_format=layout)
    x, y = torch.rand(32, 3, 32, 32).to(memory_format=layout), torch.randint(10, (32,))
    report("resnet", net, lambda: functional.cross_entropy(net(x), y), mode)

    net.eval()
    image = x[:1]
    wait = torch.cuda.synchronize if x.is_cuda else torch.cpu.synchronize
    with torch.inference_mode():
        time = microseconds_per_call(lambda _: net(image), wait)
    print("resnet, one image", mode, time, sep="\t")


class Gpt(nn.Module):
    def __init__(self, context: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCABULARY, width), nn.Embedding(context, width)
        for table in (self.wte, self.wpe):
            nn.init.normal_(table.weight, std=0.02)
        blocks = (Block(width, heads) for _ in range(layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe(torch.arange(tokens.size(1)))
        return functional.linear(self.body(x), self.wte.weight)

    def loss(self, text: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())


def time_gpt() -> None:
    model = Gpt(context=64, width=128, heads=4, layers=4)
    text = torch.randint(VOCABULARY, (16, 64 + 1))
    report("gpt", model, lambda: model.loss(text))


def time_transformer() -> None:
    model = Gpt(context=384, width=192, heads=6, layers=3)
    text = torch.randint(VOCABULARY, (4, 384 + 1))
    report("transformer", model, lambda: model.loss(text))

    wait = torch.cuda.synchronize if text.is_cuda else torch.cpu.synchronize
    with torch.inference_mode():
        time = microseconds_per_call(lambda _: model(text[:, :-1]), wait)
    print("transformer inference", "eager", time, sep="\t")


if __name__ == "__main__":
    if sys.argv[1] != "cpu":
        torch.set_default_device(sys.argv[1])
        torch.backends.cudnn.allow_tf32 = False  # float32 means float32, on both sides
    torch.set_num_threads(int(sys.argv[2]))
    time_cnn()
    time_resnet("eager", torch.contiguous_format)
    if sys.argv[1] == "cpu":
        time_resnet("channels-last", torch.channels_last)
    time_gpt()
    time_transformer()
