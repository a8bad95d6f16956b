"""Times the models of wick_models.cpp in JAX, under `jit`, apart from the example's CNN.

Usage: jax_models.py DEVICE THREADS MODEL...
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import optax
from common import microseconds_per_call
from jax_step import use_device

Weights = Any  # nested lists of arrays
Function = Callable[..., jax.Array]
VOCABULARY = 96


def normal(*shape: int) -> jax.Array:
    return jax.random.normal(jax.random.key(0), shape)


def integers(high: int, *shape: int) -> jax.Array:
    return jax.random.randint(jax.random.key(0), shape, 0, high)


def make_layers(*widths: int) -> Weights:
    return [(normal(m, n) / m**0.5, jnp.zeros(n)) for m, n in pairwise(widths)]


def mlp(activation: Function, layers: Weights, x: jax.Array) -> jax.Array:
    for depth, (weight, bias) in enumerate(layers):
        x = (activation(x) if depth else x) @ weight + bias
    return x


def make_resnet(width: int, blocks: int) -> Weights:
    def convolution(inputs: int, outputs: int, size: int) -> Weights:
        kernel = normal(size, size, inputs, outputs) / (size * inputs**0.5)
        return [kernel, jnp.ones(outputs), jnp.zeros(outputs)]

    widths = [width * 2**i for i in range(blocks)]
    body = [
        [convolution(m, n, 3), convolution(n, n, 3), convolution(m, n, 1) if m != n else None]
        for m, n in pairwise([width, *widths])
    ]
    return [convolution(3, width, 3), body, make_layers(widths[-1], 10)]


def resnet(is_training: bool, weights: Weights, x: jax.Array) -> jax.Array:
    """No running statistics are kept: in inference, a batch norm just scales and shifts."""

    def normed(layer: Weights, h: jax.Array, stride: int = 1) -> jax.Array:
        kernel, scale, shift = layer
        layout = ("NHWC", "HWIO", "NHWC")
        h = jax.lax.conv_general_dilated(h, kernel, (stride, stride), "SAME", None, None, layout)
        return (jax.nn.standardize(h, (0, 1, 2)) if is_training else h) * scale + shift

    stem, body, head = weights
    x = jax.nn.relu(normed(stem, x))
    for first, second, skip in body:
        y = normed(second, jax.nn.relu(normed(first, x, 2 if skip else 1)))
        x = jax.nn.relu(y + (normed(skip, x, 2) if skip else x))
    return mlp(jax.nn.relu, head, x.mean((1, 2)))


def layer_norm(norm: Weights, x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-5) * norm[0] + norm[1]


def make_transformer(context: int, width: int, layers: int) -> Weights:
    def norm() -> Weights:
        return [jnp.ones(width), jnp.zeros(width)]

    def block() -> Weights:
        attention = [make_layers(width, 3 * width), make_layers(width, width)]
        return [norm(), *attention, norm(), make_layers(width, 4 * width, width)]

    tables = [0.02 * normal(rows, width) for rows in (VOCABULARY, context)]
    return [*tables, [block() for _ in range(layers)], norm()]


def transformer(heads: int, weights: Weights, tokens: jax.Array) -> jax.Array:
    token_table, place_table, blocks, last_norm = weights
    apply = partial(mlp, jax.nn.gelu)
    x = token_table[tokens] + place_table
    for first_norm, qkv, out, second_norm, layers in blocks:
        parts = apply(qkv, layer_norm(first_norm, x)).reshape(*tokens.shape, 3, heads, -1)
        y = jax.nn.dot_product_attention(*jnp.moveaxis(parts, 2, 0), is_causal=True)
        x = x + apply(out, y.reshape(x.shape))
        x = x + apply(layers, layer_norm(second_norm, x))
    return layer_norm(last_norm, x) @ token_table.T


def physics_loss(layers: Weights, x: jax.Array) -> jax.Array:
    u = partial(mlp, jnp.tanh, layers)
    derivative = jax.grad(lambda points: u(points).sum())
    curvature = jax.grad(lambda points: derivative(points).sum())
    return jnp.square(curvature(x) + u(x)).mean()


def time_step(name: str, weights: Weights, loss: Function, *batch: jax.Array) -> None:
    adam = optax.adam(1e-3)

    @partial(jax.jit, donate_argnums=0)
    def step(state: Any, *arrays: jax.Array) -> Any:
        changes, moments = adam.update(jax.grad(loss)(state[0], *arrays), state[1])
        return optax.apply_updates(state[0], changes), moments

    current = (weights, adam.init(weights))

    def call(_: int) -> None:
        nonlocal current
        current = step(current, *batch)

    time = microseconds_per_call(call, lambda: jax.block_until_ready(current))
    print(f"{name} step", time, sep="\t")


def time_inference(name: str, weights: Weights, forward: Function, x: jax.Array) -> None:
    infer = jax.jit(forward)
    time = microseconds_per_call(lambda _: infer(weights, x).block_until_ready(), lambda: None)
    print(f"{name} inference", time, sep="\t")


def time_classifier(
    name: str, weights: Weights, forward: Function, x: jax.Array, y: jax.Array
) -> None:
    def loss(own: Weights, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(forward(own, inputs), labels).mean()

    time_step(name, weights, loss, x, y)


def time_model(name: str) -> None:
    kind, *fields = name.split(":")
    match [kind, *map(int, fields)]:
        case ["mlp", int(width), int(depth), int(batch)]:
            layers = make_layers(*[width] * (depth + 1), 10)
            x, y = normal(batch, width), integers(10, batch)
            time_inference(name, layers, partial(mlp, jax.nn.relu), x)
            time_classifier(name, layers, partial(mlp, jax.nn.relu), x, y)
        case ["resnet", int(width), int(blocks), int(side), int(batch)]:
            weights, x = make_resnet(width, blocks), normal(batch, side, side, 3)
            time_inference(name, weights, partial(resnet, False), x[:1])
            time_classifier(name, weights, partial(resnet, True), x, integers(10, batch))
        case ["transformer", int(context), int(width), int(heads), int(depth), int(batch)]:
            text = integers(VOCABULARY, batch, context + 1)
            weights = make_transformer(context, width, depth)
            time_inference(name, weights, partial(transformer, heads), text[:, :-1])
            time_classifier(name, weights, partial(transformer, heads), text[:, :-1], text[:, 1:])
        case ["physics", int(width), int(depth), int(batch)]:
            time_step(name, make_layers(1, *[width] * depth, 1), physics_loss, normal(batch, 1))


if __name__ == "__main__":
    device_name, threads, *models = sys.argv[1:]
    use_device(device_name, int(threads))
    jax.config.update("jax_default_matmul_precision", "highest")
    for model_name in models:
        time_model(model_name)
