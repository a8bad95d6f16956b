"""Times the models of wick_models.cpp in PyTorch and ONNX Runtime.

Usage: torch_models.py DEVICE THREADS MODE MODEL...

PyTorch keeps its default settings. So on a GPU its convolutions may use TF32, where Wick's do not.

MODE is `eager`, which finds the peak memory too; `channels-last`, for the CNNs; `compiled`, which
is torch.compile on top of that; `graphed`, on a GPU; or `onnx`, for inference alone.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
import torch_everyday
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


def make_cnn() -> nn.Sequential:
    net = nn.Sequential()
    for inputs, outputs in [(1, 32), (32, 64)]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        net.extend([convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU()])
    head = [nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)]
    return net.extend([nn.Flatten(), *head])


def make_mlp(
    activation: Callable[[], nn.Module], inputs: int, width: int, depth: int, outputs: int
) -> nn.Sequential:
    net = nn.Sequential()
    for i in range(depth):
        net.extend([nn.Linear(width if i else inputs, width), activation()])
    return net.append(nn.Linear(width, outputs))


def make_resnet(width: int, blocks: int) -> nn.Sequential:
    net = nn.Sequential(normed_convolution(3, width, 3, 1), nn.ReLU(), Residual(width, width))
    for _ in range(1, blocks):
        net.append(Residual(width, 2 * width))
        width *= 2
    return net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)])


@dataclass
class Workload:
    model: nn.Module
    loss: Callable[[], torch.Tensor]
    input: torch.Tensor | None  # for inference


def classifier(net: nn.Module, shape: list[int], channels_last: bool) -> Workload:
    x, y = torch.rand(shape), torch.randint(10, shape[:1])
    if channels_last and x.dim() == 4:
        net, x = (part.to(memory_format=torch.channels_last) for part in (net, x))
    return Workload(net, lambda: functional.cross_entropy(net(x), y), x[:1] if x.dim() == 4 else x)


def physics_loss(net: nn.Module, points: torch.Tensor) -> torch.Tensor:
    x = points.detach().requires_grad_()
    u = curvature = net(x)
    for _ in range(2):
        (curvature,) = torch.autograd.grad(curvature.sum(), x, create_graph=True)
    return (curvature + u).square().mean()


def make_workload(name: str, channels_last: bool) -> Workload:
    kind, *fields = name.split(":")
    match [kind, *map(int, fields)]:
        case ["cnn", int(batch)]:
            return classifier(make_cnn(), [batch, 1, 28, 28], channels_last)
        case ["mlp", int(width), int(depth), int(batch)]:
            return classifier(make_mlp(nn.ReLU, width, width, depth, 10), [batch, width], False)
        case ["resnet", int(width), int(blocks), int(side), int(batch)]:
            return classifier(make_resnet(width, blocks), [batch, 3, side, side], channels_last)
        case ["transformer", int(context), int(width), int(heads), int(layers), int(batch)]:
            gpt = Gpt(context, width, heads, layers)
            text = torch.randint(VOCABULARY, (batch, context + 1))
            return Workload(gpt, partial(gpt.loss, text), text[:, :-1].contiguous())
        case ["physics", int(width), int(depth), int(batch)]:
            net = make_mlp(nn.Tanh, 1, width, depth, 1)
            return Workload(net, partial(physics_loss, net, torch.rand(batch, 1)), None)
    if kind in torch_everyday.MODELS:
        return Workload(*torch_everyday.MODELS[kind](*map(int, fields)), None)
    raise ValueError(f"'{name}' is not a model")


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


def wait() -> None:
    if torch.get_default_device().type == "cuda":
        torch.cuda.synchronize()


def time_step(name: str, workload: Workload, mode: str) -> None:
    device = torch.get_default_device()
    adam = torch.optim.Adam(workload.model.parameters(), fused=True, capturable=mode == "graphed")
    loss = torch.compile(workload.loss) if mode == "compiled" else workload.loss

    def step(_: int) -> None:
        adam.zero_grad()
        loss().backward()
        adam.step()

    time = microseconds_per_call(as_graphs(step) if mode == "graphed" else step, wait)
    print(f"{name} step", time, sep="\t")
    if mode == "eager":
        print(f"{name} memory", peak_bytes(step, adam, device), sep="\t")


def onnx_call(model: nn.Module, x: torch.Tensor) -> Callable[[int], object]:
    import onnxruntime

    exported = torch.onnx.export(model, (x,), verbose=False).model_proto.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported, options)
    inputs = {session.get_inputs()[0].name: x.numpy()}
    return lambda _: session.run(None, inputs)


def time_inference(name: str, model: nn.Module, x: torch.Tensor, mode: str) -> None:
    model.eval()
    forward = torch.compile(model, options={"freezing": True}) if mode == "compiled" else model
    with torch.no_grad():
        call = onnx_call(model, x) if mode == "onnx" else lambda _: forward(x)
        time = microseconds_per_call(as_graphs(call) if mode == "graphed" else call, wait)
    print(f"{name} inference", time, sep="\t")


def time_model(name: str, mode: str) -> None:
    # Only images have channels, and torch.compile refuses second derivatives.
    if mode == "channels-last" and not name.startswith(("cnn", "resnet")):
        return
    if mode == "compiled" and name.startswith("physics"):
        return
    torch.compiler.reset()
    workload = make_workload(name, channels_last=mode in ("channels-last", "compiled"))
    if mode != "onnx":
        time_step(name, workload, mode)
    if workload.input is not None:
        time_inference(name, workload.model, workload.input, mode)


if __name__ == "__main__":
    device_name, threads, chosen_mode, *models = sys.argv[1:]
    if device_name != "cpu":
        torch.set_default_device(device_name)
    torch.set_num_threads(int(threads))
    for model_name in models:
        time_model(model_name, chosen_mode)
