"""Writes cases for wick-conformance, with the answers of the PyTorch that is installed.

Usage: export.py FOLDER [SEED]

Inputs are random, in several dtypes and layouts. Answers are worked out in float64.
"""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

Args = dict[str, Any]
Make = Callable[..., torch.Tensor]
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def calls(x: Make) -> Iterator[tuple[str, Args]]:
    """Each op with its arguments, under PyTorch's names. x(*shape) makes an input."""
    for op in "abs neg exp expm1 square sin cos tanh sigmoid erf floor relu silu".split():
        yield op, {"input": x(3, 67)}
    for op in "log log1p sqrt rsqrt reciprocal".split():
        yield op, {"input": x(3, 67).abs() + 0.1}
    for op in "add sub mul div maximum minimum lt eq".split():
        yield op, {"input": x(4, 1, 17), "other": x(5, 17)}
    for op in "sum mean amax amin logsumexp".split():
        yield op, {"input": x(4, 5, 17), "dim": [0, 2], "keepdim": False}
    for op in "var std".split():
        yield op, {"input": x(4, 17), "dim": [1], "correction": 1, "keepdim": True}
    for op in "softmax log_softmax cumsum".split():
        yield op, {"input": x(5, 17), "dim": 1}
    yield "sort", {"input": x(5, 17), "dim": 0, "descending": True, "stable": True}
    yield "gather", {"input": x(5, 7), "dim": 1, "index": torch.randint(7, (4, 9))}
    yield "matmul", {"input": x(2, 1, 7, 33), "other": x(3, 33, 18)}
    yield "linear", {"input": x(2, 7, 33), "weight": x(5, 33), "bias": x(5)}
    yield "mse_loss", {"input": x(7, 3), "target": x(7, 3), "reduction": "mean"}
    settings = {"weight": None, "ignore_index": 2, "reduction": "mean", "label_smoothing": 0.0}
    yield "cross_entropy", {"input": x(17, 5), "target": torch.randint(5, (17,)), **settings}
    window = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "groups": 2}
    yield "conv2d", {"input": x(2, 4, 7, 8), "weight": x(6, 2, 3, 2), "bias": x(6), **window}


def describe(tensor: torch.Tensor, data: bytearray) -> Args:
    data.extend(bytes(-len(data) % 16))
    begin = len(data)
    data.extend(tensor.untyped_storage().tolist())
    return {
        "kind": "tensor",
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "strides": list(tensor.stride()),
        "offset": tensor.storage_offset(),
        "bytes": [begin, len(data)],
    }


def make_case(op: str, args: Args, dtype: torch.dtype, data: bytearray) -> Args:
    def expected(value: torch.Tensor) -> Args:
        if not value.is_floating_point():
            return describe(value.contiguous(), data) | {"rtol": 0, "atol": 0}
        tolerance = {
            "rtol": TOLERANCES[dtype],
            "atol": TOLERANCES[dtype] * value.abs().max().item(),
        }
        return describe(value.to(dtype).contiguous(), data) | tolerance

    tensors = {name: value for name, value in args.items() if isinstance(value, torch.Tensor)}
    leaves = {n: t.double().requires_grad_() for n, t in tensors.items() if t.is_floating_point()}
    result = getattr(functional if hasattr(functional, op) else torch, op)(**(args | leaves))
    outputs = list(result) if isinstance(result, tuple) else [result]
    case: Args = {"op": op, "outputs": [expected(output.detach()) for output in outputs]}
    case["args"] = args | {
        n: describe(t, data) | {"requires_grad": n in leaves} for n, t in tensors.items()
    }
    if outputs[0].requires_grad:
        dy = torch.randn(outputs[0].shape).to(dtype)
        gradients = torch.autograd.grad(outputs[0], list(leaves.values()), dy.double())
        case["grad_outputs"] = [describe(dy, data)]
        case["grads"] = {name: expected(g) for name, g in zip(leaves, gradients, strict=True)}
    return case


def maker(dtype: torch.dtype, transposed: bool) -> Make:
    def make(*shape: int) -> torch.Tensor:
        if not transposed:
            return torch.randn(shape).to(dtype)
        return torch.randn(shape[::-1]).to(dtype).permute(*reversed(range(len(shape))))

    return make


def main(folder: Path, seed: int) -> None:
    torch.manual_seed(seed)
    files: dict[str, tuple[list[str], bytearray]] = {}
    for dtype in TOLERANCES:
        for transposed in (False, True):
            for op, args in calls(maker(dtype, transposed)):
                lines, data = files.setdefault(op, ([], bytearray()))
                case = {"id": f"{op}-{dtype}-{len(lines)}", **make_case(op, args, dtype, data)}
                lines.append(json.dumps(case) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    for op, (lines, data) in files.items():
        (folder / f"{op}.jsonl").write_text("".join(lines))
        (folder / f"{op}.bin").write_bytes(data)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else 0)
