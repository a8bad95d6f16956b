"""Times the cases of op_cases.py in PyTorch, as wick_every_op.cpp does in Wick.

Usage: torch_every_op.py THREADS < CASES
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from common import microseconds_per_call
from torch.nn import functional
from torch.optim import lr_scheduler

Tensors = list[torch.Tensor]


def optimize(kind: Any, params: Tensors, grads: list[Tensors], **settings: Any) -> None:
    optimizer = kind(params, **settings)
    for gradients in grads:
        for parameter, gradient in zip(params, gradients, strict=True):
            parameter.grad = gradient.clone()  # Wick's set_grad copies too
        optimizer.step()


def clip_grad_norm(grads: Tensors, max_norm: float) -> None:
    parameters = [torch.zeros_like(gradient) for gradient in grads]
    for parameter, gradient in zip(parameters, grads, strict=True):
        parameter.grad = gradient.clone()
    torch.nn.utils.clip_grad_norm_(parameters, max_norm)


def schedule(kind: Any, lr: float, steps: int, **settings: Any) -> None:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=lr)
    rates = kind(optimizer, **settings)
    optimizer.step()  # or the schedule warns that it was called first
    for _ in range(steps):
        rates.step()


def recurrent(function: Any, input: torch.Tensor, params: Tensors, **_: Any) -> Any:
    """One layer in one direction, from a state of zeros."""
    h = input.new_zeros(1, input.size(1), params[1].size(1))
    state = (h, h) if function is torch.lstm else h
    return function(input, state, params, True, 1, 0.0, input.requires_grad, False, False)


def encoder_layer(src: torch.Tensor, params: Tensors, **settings: Any) -> Callable[[], Any]:
    """Without gradients it is in evaluation mode, where PyTorch has a fused kernel."""
    del settings["src_mask"], settings["src_key_padding_mask"]
    layer = torch.nn.TransformerEncoderLayer(dropout=0, **settings).train(src.requires_grad)
    for (name, _), value in zip(list(layer.named_parameters()), params, strict=True):
        owner, _, field = name.rpartition(".")
        layer.get_submodule(owner)._parameters[field] = value
    return partial(layer, src)


# The ops that are not simply a function of that name, with those arguments.
SPECIAL: dict[str, Callable[..., Any]] = {
    "sgd": partial(optimize, torch.optim.SGD),
    "adam": partial(optimize, torch.optim.Adam),
    "adamw": partial(optimize, torch.optim.AdamW),
    "rmsprop": partial(optimize, torch.optim.RMSprop),
    "adagrad": partial(optimize, torch.optim.Adagrad),
    "adadelta": partial(optimize, torch.optim.Adadelta),
    "exponential_lr": partial(schedule, lr_scheduler.ExponentialLR),
    "one_cycle_lr": partial(schedule, partial(lr_scheduler.OneCycleLR, cycle_momentum=False)),
    "lstm": partial(recurrent, torch.lstm),
    "gru": partial(recurrent, torch.gru),
    "einsum": lambda equation, operands: torch.einsum(equation, operands),
    "clip_grad_norm": clip_grad_norm,
    "step_lr": partial(schedule, lr_scheduler.StepLR),
    "cosine_annealing_lr": partial(schedule, lr_scheduler.CosineAnnealingLR),
    "linear_lr": partial(schedule, lr_scheduler.LinearLR),
    "vector_norm": torch.linalg.vector_norm,
    "conj": torch.conj_physical,  # torch.conj only sets a flag, and leaves the work to the next op
    "one_hot": lambda tensor, num_classes: functional.one_hot(tensor, num_classes),
    "index": lambda input, index: input[index],
    "index_put_": lambda input, index, values, accumulate: input.index_put_(
        (index,), torch.as_tensor(values), accumulate
    ),
}


def call_of(op: str, args: dict[str, Any]) -> Callable[[], Any]:
    if op == "transformer_encoder_layer":
        return encoder_layer(**args)
    for function in (SPECIAL.get(op), getattr(functional, op, None), getattr(torch, op, None)):
        if callable(function):
            return partial(function, **args)
    return partial(getattr(args.pop("input"), op), *args.values())


def drawn_tensor(description: dict[str, Any]) -> torch.Tensor:
    shape, dtype = description["shape"], getattr(torch, description["dtype"])
    if dtype == torch.bool:
        x = torch.rand(shape) < 0.5
    elif "range" not in description:
        x = torch.randn(shape)
    elif dtype.is_floating_point:
        x = torch.empty(shape).uniform_(*description["range"])
    else:
        x = torch.randint(*description["range"], shape)
    return x.to(dtype).permute(description.get("dims", list(range(x.dim()))))


def microseconds(case: dict[str, Any]) -> float:
    leaves: Tensors = []

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if value["kind"] != "tensor":
            return value["value"]
        x = drawn_tensor(value)
        if case["backward"] and value["differentiable"]:
            leaves.append(x.requires_grad_())
        return x

    args = {name: decode(value) for name, value in case["args"].items()}
    if "dtype" in args:
        args["dtype"] = getattr(torch, args["dtype"])
    forward = call_of(case["op"], args)

    def tracked_results() -> Tensors:
        results = forward()
        return [y for y in results if y.requires_grad] if isinstance(results, tuple) else [results]

    if not case["backward"]:
        return microseconds_per_call(lambda _: forward(), torch.cpu.synchronize, brief=True)
    dy = [torch.randn(y.shape, dtype=y.dtype) for y in tracked_results()]

    def both_ways(_: int) -> None:
        torch.autograd.backward(tracked_results(), dy)
        for leaf in leaves:
            leaf.grad = None

    return microseconds_per_call(both_ways, torch.cpu.synchronize, brief=True)


if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[1]))
    for line in sys.stdin:
        print(microseconds(json.loads(line)), flush=True)
