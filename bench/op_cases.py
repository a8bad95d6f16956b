"""The rows of `run.py every_op`: calls of every op, in shapes that are drawn from a seed.

Usage: op_cases.py [SEED]     prints them, as one line of JSON each

wick_every_op.cpp and torch_every_op.py time these lines. A line names an op of the tables in
tests/conformance and gives its arguments under PyTorch's names, as a conformance case does, except
that a tensor is described by how to draw it. An op in those tables with no row here fails a test.

Each call is timed at three sizes in its first dtype, forward, and also forward and backward if it
has a derivative. In its other dtypes it is timed forward, at the two larger sizes.
"""

import json
import math
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Args = dict[str, Any]

# About how many elements the main tensor has: a call's overhead, the L2 cache, and beyond it.
SIZES = {"tiny": 100, "cache": 60_000, "large": 2_000_000}

FLOATS = "float32 float64 bfloat16"
NUMBERS = "float32 float64 bfloat16 float16 int64"


class Draw:
    """Makes one case's arguments. Most ops get a matrix of `rows` by `columns`."""

    def __init__(self, rng: random.Random, elements: int, dtype: str) -> None:
        self.rng = rng
        self.dtype = dtype
        self.elements = round(elements * rng.uniform(0.7, 1.4))
        self.columns = self.near(math.sqrt(self.elements))
        self.rows = max(2, self.elements // self.columns)
        self.shape = [self.rows, self.columns]
        # Images of about as many elements, as [batch, channels, side, side].
        self.channels = self.near(self.elements**0.25)
        self.side = max(4, self.near(self.elements**0.25))
        self.batch = max(1, self.elements // (self.channels * self.side**2))
        self.images = [self.batch, self.channels, self.side, self.side]

    def near(self, size: float) -> int:
        return max(2, round(size * 2 ** self.rng.uniform(-1, 1)))

    def x(self, *shape: int, **settings: Any) -> Args:
        """Floats are normal, or uniform in `range`. `dims` permutes the tensor once it is drawn."""
        tensor = {"kind": "tensor", "dtype": self.dtype, "shape": list(shape or self.shape)}
        if "int" in self.dtype:
            tensor["range"] = [1, 100]
        return tensor | {"differentiable": "float" in self.dtype} | settings

    def constant(self, *shape: int, **settings: Any) -> Args:
        return self.x(*shape, differentiable=False, **settings)

    def positive(self) -> Args:
        return self.x(range=[1, 9])

    def mask(self, *shape: int) -> Args:
        return self.constant(*shape, dtype="bool", range=[0, 2])

    def index(self, limit: int, *shape: int) -> Args:
        return self.constant(*shape, dtype="int64", range=[0, limit])


@dataclass
class Call:
    """Each name is an op, and `note` tells calls of the same op apart."""

    names: str
    args: Callable[[Draw], Args]
    dtypes: str = "float32"
    note: str = ""
    backward: bool = True
    scale: float = 1  # of the larger sizes, for ops that do much work for each element


def number(value: float) -> Args:
    return {"kind": type(value).__name__, "value": value}


def of_x(**settings: Any) -> Callable[[Draw], Args]:
    return lambda d: {"input": d.x(), **settings}


def pair(d: Draw) -> Args:
    return {"input": d.x(), "other": d.x()}


def elementwise() -> Iterator[Call]:
    yield Call("abs neg square sign relu", of_x(), FLOATS + " int64")
    yield Call("exp expm1 sin cos tanh sigmoid erf floor ceil round silu", of_x(), FLOATS)
    yield Call("log log1p sqrt rsqrt reciprocal", lambda d: {"input": d.positive()}, FLOATS)
    yield Call("tan atan sinh cosh logsigmoid", of_x(), FLOATS)
    yield Call("asin acos", lambda d: {"input": d.x(range=[-1, 1])}, FLOATS)
    yield Call("log2 log10", lambda d: {"input": d.positive()}, FLOATS)
    yield Call("atan2", pair, FLOATS)
    yield Call("nan_to_num", of_x(nan=0.0, posinf=None, neginf=None), FLOATS)
    yield Call("bitwise_and bitwise_or bitwise_xor", pair, "bool int32 int64", backward=False)
    yield Call("bitwise_not", of_x(), "bool int32 int64", backward=False)
    yield Call("elu", of_x(alpha=1.0), FLOATS)
    yield Call("glu", lambda d: {"input": d.x(d.rows, 2 * d.columns), "dim": 1}, FLOATS)
    yield Call("isnan isinf isfinite", of_x(), FLOATS, backward=False)
    yield Call("conj real imag", of_x(), "complex64", backward=False)
    yield Call("add sub mul", pair, NUMBERS + " int32 uint8 complex64")
    yield Call("div maximum minimum", pair, NUMBERS)
    yield Call("add mul", lambda d: {"input": d.x(), "other": d.x(d.columns)}, note="a row")
    yield Call("sub div", lambda d: {"input": d.x(), "other": d.x(d.rows, 1)}, note="a column")
    yield Call("add mul", of_x(other=number(1.5)), FLOATS, "a number")
    yield Call(
        "add",
        lambda d: {"input": d.x(), "other": d.x(d.columns, d.rows, dims=[1, 0])},
        note="transposed",
    )
    yield Call("remainder", pair, "float32 int64")
    yield Call("floor_divide", pair, "float32 int64", backward=False)
    yield Call("eq ne lt le gt ge", pair, "float32 int64", backward=False)
    yield Call("gt", of_x(other=number(0.5)), FLOATS + " uint8", "a number", backward=False)
    yield Call("logical_not", of_x(), "bool", backward=False)
    yield Call("logical_and logical_or logical_xor", pair, "bool", backward=False)
    yield Call("pow", lambda d: {"input": d.positive(), "exponent": d.x()}, FLOATS)
    for n in (2, 3, 0.5, 1.7):
        yield Call(
            "pow",
            bind(lambda d, n: {"input": d.positive(), "exponent": number(n)}, n),
            note=f"to {n}",
        )
    yield Call("clamp", of_x(min=number(-1), max=number(1)), NUMBERS)
    yield Call("where", lambda d: {"condition": d.mask(), **pair(d)}, NUMBERS)
    yield Call("masked_fill", lambda d: {"input": d.x(), "mask": d.mask(), "value": number(0)})
    others = "uint8 bool int32 int64 float16 bfloat16 float64"
    yield Call("to", of_x(dtype="float32"), others, "float32", backward=False)
    for dtype in others.split():
        yield Call(
            "to",
            bind(lambda d, t: {"input": d.positive(), "dtype": t}, dtype),
            note=dtype,
            backward="float" in dtype,
        )
    yield Call("leaky_relu", of_x(negative_slope=0.01), FLOATS)
    yield Call("gelu", of_x(approximate="none"), FLOATS)
    yield Call("gelu", of_x(approximate="tanh"), FLOATS, "tanh")
    yield Call("softplus", of_x(beta=1, threshold=20), FLOATS)


def bind(args: Callable[[Draw, Any], Args], value: Any) -> Callable[[Draw], Args]:
    """A lambda in a loop would otherwise see only the loop's last value."""
    return lambda d: args(d, value)


def along(dim: int) -> Iterator[Call]:
    note = f"dim {dim}"
    over = {"dim": [dim], "keepdim": False}
    one = {"dim": dim, "keepdim": False}
    yield Call("sum amax", of_x(**over), FLOATS + " int64", note)
    yield Call("mean amin logsumexp", of_x(**over), note=note)
    yield Call("prod", lambda d: {"input": d.x(range=[0.99, 1.01]), **one}, note=note)
    yield Call("any all", of_x(**over), "bool", note, backward=False)
    yield Call("var std", of_x(correction=1, **over), "float32 float64", note)
    yield Call("vector_norm", lambda d: {"x": d.x(), "ord": number(2), **over}, note=note)
    yield Call("argmax argmin", of_x(**one), "float32 int64", note, backward=False)
    yield Call("max min", of_x(**one), FLOATS, note)
    yield Call("cumsum", of_x(dim=dim), "float32 int64", note)
    yield Call("cumprod", lambda d: {"input": d.x(range=[0.99, 1.01]), "dim": dim}, note=note)
    yield Call("normalize", of_x(dim=dim, eps=1e-12), note=note)
    yield Call(
        "cosine_similarity",
        lambda d: {"x1": d.x(), "x2": d.x(), "dim": dim, "eps": 1e-8},
        note=note,
    )
    yield Call("roll", of_x(shifts=[3], dims=[dim]), note=note)
    yield Call("unbind", of_x(dim=dim), note=note)
    yield Call("repeat_interleave", of_x(repeats=3, dim=dim), note=note, scale=0.25)
    yield Call("softmax log_softmax", of_x(dim=dim), FLOATS, note)
    order = of_x(dim=dim, descending=False, stable=True)
    yield Call("sort", order, "float32 float64 int64", note, scale=0.25)
    yield Call(
        "topk",
        lambda d: {"input": d.x(), "k": min(5, *d.shape), "dim": dim, "largest": True},
        note=note,
    )

    def by_element(d: Draw) -> Args:
        return {"input": d.x(), "dim": dim, "index": d.index(d.shape[dim])}

    def by_row(d: Draw) -> Args:
        return {"input": d.x(), "dim": dim, "index": d.index(d.shape[dim], d.shape[dim])}

    yield Call("gather", by_element, "float32 int64", note)
    yield Call("scatter_add", lambda d: {**by_element(d), "src": d.x()}, "float32 int64", note)
    yield Call("scatter", lambda d: {**by_element(d), "src": d.x()}, note=note)
    yield Call("index_select", by_row, "float32 uint8", note)
    yield Call("index_add", lambda d: {**by_row(d), "source": d.x()}, note=note)
    yield Call("cat stack", lambda d: {"tensors": [d.x(), d.x()], "dim": dim}, note=note)


def whole() -> Iterator[Call]:
    """Over all of a tensor, or along one long row."""
    every = {"dim": None, "keepdim": False}
    yield Call("sum", of_x(**every), NUMBERS + " bool")
    yield Call("mean amax", of_x(**every))
    yield Call("var", of_x(correction=1, **every))
    yield Call("vector_norm", lambda d: {"x": d.x(), "ord": number(2), **every})
    yield Call("any", of_x(**every), "bool", backward=False)
    yield Call("argmax", of_x(**every), backward=False)

    def row(**settings: Any) -> Callable[[Draw], Args]:
        return lambda d: {"input": d.x(d.elements), "dim": 0, **settings}

    yield Call("cumsum", row())
    yield Call("sort", row(descending=True, stable=True), "float32 int64", scale=0.25)
    yield Call("topk", row(k=50, largest=True))

    def bins(d: Draw, source: str) -> Args:
        index = d.index(d.rows, d.elements)
        return {"input": d.x(d.rows), "dim": 0, "index": index, source: d.x(d.elements)}

    yield Call("scatter_add", lambda d: bins(d, "src"), note="into bins")
    yield Call("index_add", lambda d: bins(d, "source"), note="into bins")


def shapes() -> Iterator[Call]:
    yield Call("unsqueeze", of_x(dim=1))
    yield Call("squeeze", lambda d: {"input": d.x(d.rows, 1, d.columns), "dim": [1]})
    yield Call("reshape", lambda d: {"input": d.x(), "shape": [d.columns, d.rows]})
    yield Call("flatten", of_x(start_dim=0, end_dim=1))
    yield Call("permute flip", of_x(dims=[1, 0]))
    yield Call("transpose", of_x(dim0=0, dim1=1))
    yield Call("expand", lambda d: {"input": d.x(d.columns), "size": d.shape})
    yield Call("narrow", lambda d: {"input": d.x(), "dim": 1, "start": 1, "length": d.columns // 2})
    yield Call("select", of_x(dim=0, index=1))
    yield Call(
        "split",
        lambda d: {"tensor": d.x(), "split_size_or_sections": d.columns // 3 + 1, "dim": 1},
    )
    yield Call("chunk", of_x(chunks=4, dim=0))
    yield Call("repeat", of_x(repeats=[2, 2]), scale=0.25)
    yield Call("tril triu", of_x(diagonal=0), "float32 bool")
    yield Call("diagonal", of_x(offset=0, dim1=0, dim2=1))
    yield Call("diag", lambda d: {"input": d.x(d.rows), "diagonal": 0})
    yield Call("nonzero", of_x(), "bool float32", backward=False)
    yield Call("clone", of_x())
    moved = "float32 float64 bfloat16 uint8"
    yield Call("contiguous", lambda d: {"input": d.x(dims=[1, 0])}, moved, "transposed")
    yield Call("contiguous", lambda d: {"input": d.x(*d.images, dims=[0, 2, 3, 1])}, note="to NHWC")
    yield Call(
        "contiguous",
        lambda d: {"input": d.x(d.batch, d.side * d.channels, d.side // 2, 3, dims=[0, 3, 1, 2])},
        "float32 uint8",
        "RGB to planes",
    )
    yield Call(
        "contiguous",
        lambda d: {"input": d.x(d.batch, 3, d.side * d.channels, d.side // 2, dims=[0, 2, 3, 1])},
        "float32 uint8",
        "planes to RGB",
    )
    yield Call("index", lambda d: {"input": d.x(), "index": d.index(d.rows, d.rows)}, note="rows")
    yield Call("index", lambda d: {"input": d.x(), "index": d.mask()}, "float32 int64", "mask")


def writes_and_creation() -> Iterator[Call]:
    yield Call("copy_ add_ sub_", pair, backward=False)
    yield Call("mul_ div_", of_x(other=number(-1.0)), backward=False)
    yield Call("fill_", of_x(value=number(1)), backward=False)

    def put(d: Draw, index: Args, values: Args) -> Args:
        return {"input": d.x(), "index": index, "values": values, "accumulate": False}

    yield Call(
        "index_put_", lambda d: put(d, d.index(d.rows, d.rows), d.x()), note="rows", backward=False
    )
    yield Call("index_put_", lambda d: put(d, d.mask(), number(0.0)), note="mask", backward=False)

    def made(names: str, args: Callable[[Draw], Args], dtypes: str, scale: float = 1) -> Call:
        return Call(names, lambda d: {**args(d), "dtype": d.dtype}, dtypes, "", False, scale)

    yield made("full", lambda d: {"size": d.shape, "fill_value": number(0)}, "float32 bool")
    yield made(
        "arange",
        lambda d: {"start": number(0), "end": number(d.elements), "step": number(1)},
        "int64 float32",
    )
    yield made(
        "linspace", lambda d: {"start": number(0), "end": number(1), "steps": d.elements}, "float32"
    )
    yield made("eye", lambda d: {"n": d.rows, "m": d.columns}, "float32")
    yield made("rand randn", lambda d: {"size": d.shape}, FLOATS)
    yield made("randint", lambda d: {"low": 0, "high": d.rows, "size": d.shape}, "int64")
    for count, replacement in ((1, False), (2, False), (100, True)):
        settings = {"num_samples": count, "replacement": replacement}
        args = bind(lambda d, s: {"input": d.positive(), **s}, settings)
        yield Call("multinomial", args, note=f"of {count}", backward=False, scale=0.25)
    yield made("randperm", lambda d: {"n": d.elements}, "int64", 0.25)


def products() -> Iterator[Call]:
    def matrices(d: Draw, left: str, right: str, *batch: int) -> Args:
        return {left: d.x(*batch, *d.shape), right: d.x(*batch, d.columns, d.rows)}

    ones = {"beta": number(1), "alpha": number(1)}
    yield Call("matmul", lambda d: matrices(d, "input", "other"), FLOATS, scale=0.15)
    yield Call("matmul", lambda d: matrices(d, "input", "other", 8), note="batched", scale=0.02)
    yield Call("matmul", lambda d: {"input": d.x(), "other": d.x(d.columns)}, note="a vector")
    yield Call(
        "addmm", lambda d: {"input": d.x(d.rows), **matrices(d, "mat1", "mat2"), **ones}, scale=0.15
    )
    yield Call(
        "baddbmm",
        lambda d: {"input": d.x(8, d.rows, d.rows), **matrices(d, "batch1", "batch2", 8), **ones},
        scale=0.02,
    )

    def einsum(equation: str, operands: Callable[[Draw], list[Args]], scale: float = 1) -> Call:
        def args(d: Draw) -> Args:
            return {"equation": equation, "operands": operands(d)}

        return Call("einsum", args, note=equation.replace(",", " "), scale=scale)

    yield einsum("bij,bkj->bik", lambda d: [d.x(8, *d.shape), d.x(8, *d.shape)], 0.02)
    yield einsum("ij,ij->i", lambda d: [d.x(), d.x()])
    yield Call("dot", lambda d: {"input": d.x(d.elements), "tensor": d.x(d.elements)})
    yield Call("outer", lambda d: {"input": d.x(d.rows), "vec2": d.x(d.columns)})
    yield Call(
        "linear", lambda d: {"input": d.x(), "weight": d.x(), "bias": d.x(d.rows)}, scale=0.15
    )


def losses() -> Iterator[Call]:
    def labelled(d: Draw, **settings: Any) -> Args:
        options = {"weight": None, "ignore_index": -100, "reduction": "mean", **settings}
        return {"input": d.x(), "target": d.index(d.columns, d.rows), **options}

    def paired(d: Draw, **settings: Any) -> Args:
        return {"input": d.x(), "target": d.constant(range=[0, 1]), "reduction": "mean", **settings}

    yield Call("cross_entropy", lambda d: labelled(d, label_smoothing=0.0), FLOATS)
    yield Call("cross_entropy", lambda d: labelled(d, label_smoothing=0.1), note="smoothed")
    yield Call("nll_loss", labelled)
    yield Call("mse_loss l1_loss", paired, FLOATS)
    yield Call("kl_div", lambda d: paired(d, reduction="batchmean", log_target=False))
    yield Call("huber_loss", lambda d: paired(d, delta=1.0))
    yield Call("binary_cross_entropy", lambda d: paired(d, input=d.x(range=[0, 1]), weight=None))
    yield Call(
        "binary_cross_entropy_with_logits", lambda d: paired(d, weight=None, pos_weight=None)
    )


def layers() -> Iterator[Call]:
    def convolution(d: Draw, side: int, groups: int) -> Args:
        return {
            "input": d.x(*d.images),
            "weight": d.x(d.channels, d.channels // groups, side, side),
            "bias": d.x(d.channels),
            "stride": [1, 1],
            "padding": [side // 2] * 2,
            "dilation": [1, 1],
            "groups": groups,
        }

    def normed(d: Draw) -> Args:
        weight = d.x(d.columns)
        return {"input": d.x(), "normalized_shape": [d.columns], "weight": weight, "eps": 1e-5}

    def batch_normed(d: Draw, training: bool) -> Args:
        return {
            "input": d.x(*d.images),
            "running_mean": d.constant(d.channels),
            "running_var": d.constant(d.channels, range=[1, 2]),
            "weight": d.x(d.channels),
            "bias": d.x(d.channels),
            "training": training,
            "momentum": 0.1,
            "eps": 1e-5,
        }

    def attention(d: Draw) -> Args:
        heads = d.x(d.batch, 4, d.side * d.channels // 4 + 2, 2 * d.side)
        settings = {"attn_mask": None, "is_causal": True, "scale": None}
        return {"query": heads, "key": heads, "value": heads, **settings}

    window = {"kernel_size": [2, 2], "stride": [2, 2], "padding": [0, 0]}
    yield Call("conv2d", lambda d: convolution(d, 3, 1), note="3x3", scale=0.25)
    yield Call("conv2d", lambda d: convolution(d, 1, 1), note="1x1", scale=0.25)
    yield Call("conv2d", lambda d: convolution(d, 3, d.channels), note="depthwise", scale=0.25)
    yield Call("max_pool2d avg_pool2d", lambda d: {"input": d.x(*d.images), **window})
    yield Call("adaptive_avg_pool2d", lambda d: {"input": d.x(*d.images), "output_size": [1, 1]})
    yield Call("layer_norm", lambda d: {**normed(d), "bias": d.x(d.columns)})
    yield Call("rms_norm", normed)
    yield Call("batch_norm", lambda d: batch_normed(d, True), note="training")
    yield Call("batch_norm", lambda d: batch_normed(d, False), note="inference")
    yield Call("scaled_dot_product_attention", attention, scale=0.15)
    yield Call(
        "embedding",
        lambda d: {"input": d.index(d.rows, d.rows), "weight": d.x(), "padding_idx": None},
    )
    yield Call(
        "one_hot",
        lambda d: {"tensor": d.index(d.columns, d.rows), "num_classes": d.columns},
        "int64",
        backward=False,
    )
    yield Call("dropout", of_x(p=0.1))
    yield Call("dropout2d", lambda d: {"input": d.x(*d.images), "p": 0.1})


def resizing() -> Iterator[Call]:
    def of_images(**settings: Any) -> Callable[[Draw], Args]:
        return lambda d: {"input": d.x(*d.images), **settings}

    def sequences(d: Draw) -> Args:
        return d.x(d.batch, d.channels, d.side**2)

    def convolution(d: Draw, x: Args, kernel: list[int], **settings: Any) -> Args:
        weight = d.x(d.channels, d.channels, *kernel)
        return {"input": x, "weight": weight, "bias": d.x(d.channels), "groups": 1, **settings}

    def resized(d: Draw, how: tuple[str, float]) -> Args:
        size = [round(d.side * how[1])] * 2
        return {"input": d.x(*d.images), "size": size, "mode": how[0], "align_corners": None}

    def grouped(d: Draw) -> Args:
        channels = 4 * (d.channels // 4 + 1)
        x = d.x(d.batch, channels, d.side, d.side)
        weights = {"weight": d.x(channels), "bias": d.x(channels)}
        return {"input": x, "num_groups": 4, **weights, "eps": 1e-5}

    keeps = {"stride": 1, "padding": 2, "dilation": 1}
    doubles = {"stride": 2, "padding": 1, "output_padding": 0, "dilation": 1}
    in_2d = {name: [value] * 2 for name, value in doubles.items()}
    yield Call("conv1d", lambda d: convolution(d, sequences(d), [5], **keeps), scale=0.25)
    yield Call(
        "conv_transpose1d", lambda d: convolution(d, sequences(d), [4], **doubles), scale=0.25
    )
    yield Call(
        "conv_transpose2d", lambda d: convolution(d, d.x(*d.images), [4, 4], **in_2d), scale=0.1
    )
    window = {"kernel_size": 2, "stride": 2, "padding": 0}
    yield Call("max_pool1d avg_pool1d", lambda d: {"input": sequences(d), **window})
    yield Call("group_norm", grouped)
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield Call("pad", of_images(pad=[2, 2, 2, 2], mode=mode, value=None), note=mode)
    for how in (("nearest", 2), ("nearest", 0.7), ("bilinear", 2), ("bilinear", 0.7)):
        yield Call("interpolate", bind(resized, how), note=f"{how[0]} by {how[1]}", scale=0.25)
    yield Call(
        "pixel_shuffle",
        lambda d: {
            "input": d.x(d.batch * d.channels // 4 + 1, 4, d.side, d.side),
            "upscale_factor": 2,
        },
    )


def sequence_layers() -> Iterator[Call]:
    """The input is [length, batch, features], or for the transformer, [batch, length, features]."""

    def recurrent(d: Draw, parts: int) -> Args:
        width = 4 * d.channels
        weight, bias = d.x(parts * width, width, range=[-0.1, 0.1]), d.x(parts * width)
        flags = {"bias": True, "batch_first": False, "bidirectional": False}
        x = d.x(d.side, d.batch * d.side // 4 + 1, width)
        return {
            "input": x,
            "hx": None,
            "params": [weight, weight, bias, bias],
            "num_layers": 1,
            **flags,
        }

    def encoder(d: Draw) -> Args:
        width = 4 * d.channels
        shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
        params = [d.x(*part, range=[-0.1, 0.1]) for shape in shapes for part in (shape, shape[:1])]
        return {
            "src": d.x(d.batch * d.side // 8 + 1, 2 * d.side, width),
            "src_mask": None,
            "src_key_padding_mask": None,
            "params": params + [d.x(width)] * 4,
            "d_model": width,
            "nhead": 2,
            "dim_feedforward": 4 * width,
            "activation": "relu",
            "layer_norm_eps": 1e-5,
            "batch_first": True,
            "norm_first": False,
        }

    yield Call("lstm", bind(recurrent, 4), scale=0.1)
    yield Call("gru", bind(recurrent, 3), scale=0.1)
    yield Call("transformer_encoder_layer", encoder, scale=0.1)


def optimizers() -> Iterator[Call]:
    """An optimizer is made and takes four steps, and a schedule takes a step for each row."""

    def tensors(d: Draw) -> list[Args]:
        return [d.constant(), d.constant(d.columns), d.constant(), d.constant(d.columns)]

    def optimizer(name: str, **settings: Any) -> Call:
        def args(d: Draw) -> Args:
            return {"params": tensors(d), "grads": [tensors(d)] * 4, "lr": 1e-3, **settings}

        return Call(name, args, backward=False, scale=0.25)

    def schedule(name: str, **settings: Any) -> Call:
        return Call(name, lambda d: {"lr": 0.1, "steps": d.rows, **settings}, backward=False)

    adam = {"betas": [0.9, 0.999], "eps": 1e-8, "weight_decay": 0.01}
    yield optimizer("sgd", momentum=0.9, dampening=0, weight_decay=0, nesterov=False)
    yield optimizer("adam", amsgrad=False, **adam)
    yield optimizer("adamw", **adam)
    yield optimizer("rmsprop", alpha=0.99, eps=1e-8)
    yield optimizer("adagrad", lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10)
    yield optimizer("adadelta", rho=0.9, eps=1e-6, weight_decay=0)
    yield Call(
        "clip_grad_norm",
        lambda d: {"grads": tensors(d), "max_norm": 1.0},
        backward=False,
        scale=0.25,
    )
    yield schedule("step_lr", step_size=30, gamma=0.9)
    yield schedule("cosine_annealing_lr", T_max=5000, eta_min=0)
    yield schedule("exponential_lr", gamma=0.999)
    cycle = {"pct_start": 0.3, "anneal_strategy": "cos", "div_factor": 25, "final_div_factor": 1e4}
    yield schedule("one_cycle_lr", max_lr=1.0, total_steps=10_000, **cycle)
    yield schedule("linear_lr", start_factor=0.1, end_factor=1, total_iters=100)


def cases_of(op: str, call: Call, seed: int) -> Iterator[Args]:
    title = f"{op} {call.note}".strip()
    main, *others = call.dtypes.split()
    for size, elements in SIZES.items():
        passes = [(main, False), *([(main, True)] if call.backward else [])]
        if size != "tiny":
            passes += [(dtype, False) for dtype in others]
            elements = round(elements * (call.scale if size == "large" else math.sqrt(call.scale)))
        for dtype, backward in passes:
            # A generator for each row, so that adding a row changes the shapes of no other.
            args = call.args(Draw(random.Random(f"{seed} {title} {size}"), elements, dtype))
            name = f"{title}, {dtype}, {size}" + (", backward" if backward else "")
            yield {"id": name, "op": op, "size": size, "backward": backward, "args": args}


def cases(seed: int) -> Iterator[Args]:
    groups = [elementwise(), along(0), along(1), whole(), shapes(), writes_and_creation()]
    for group in [
        *groups,
        products(),
        losses(),
        layers(),
        resizing(),
        sequence_layers(),
        optimizers(),
    ]:
        for call in group:
            for op in call.names.split():
                yield from cases_of(op, call, seed)


if __name__ == "__main__":
    for case in cases(int(sys.argv[1]) if len(sys.argv) > 1 else 0):
        print(json.dumps(case))
