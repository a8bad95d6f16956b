"""Times the step of wick_step.cpp in JAX.

Usage: jax_step.py DEVICE THREADS MODE WORKLOAD...

MODE is `jit` (one call from the host for each step) or `scan` (many steps inside one call).
"""

import functools
import os
import sys
from typing import Any

import jax
import jax.numpy as jnp
import optax
from common import BATCHES, MlpSpec, microseconds_per_call

Layers = list[tuple[jax.Array, jax.Array]]
State = tuple[Layers, Any]

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
}
OPTIMIZERS = {
    "adam": optax.adam(1e-3),
    "sgd": optax.sgd(1e-3, momentum=0.9),
    "rmsprop": optax.rmsprop(1e-3, decay=0.99),
}


def use_device(name: str, threads: int) -> None:
    jax.config.update("jax_platforms", name.partition(":")[0])
    if name == "cpu":  # XLA has no thread setting: it uses every core that it may run on
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def time_step(spec: MlpSpec, mode: str) -> float:
    jax.config.update("jax_default_matmul_precision", None if spec.is_bfloat16 else "highest")
    dtype = jnp.bfloat16 if spec.is_bfloat16 else jnp.float32
    x_key, y_key, *keys = jax.random.split(jax.random.key(0), len(spec.widths) + 1)
    layers = [
        (jax.random.normal(key, (fan_in, fan_out)) / fan_in**0.5, jnp.zeros(fan_out))
        for key, fan_in, fan_out in zip(keys, spec.widths, spec.widths[1:], strict=False)
    ]
    xs = jax.random.normal(x_key, (BATCHES, spec.batch, spec.widths[0]))
    if spec.is_regression:
        ys = jax.random.normal(y_key, (BATCHES, spec.batch, spec.widths[-1]))
    else:
        ys = jax.random.randint(y_key, (BATCHES, spec.batch), 0, spec.widths[-1])
    optimizer = OPTIMIZERS[spec.optimizer]
    # A loop of short steps has to be long to hide the cost of its call.
    multiplications = spec.batch * sum(weight.size for weight, _ in layers)
    scanned_steps = min(max(2**28 // multiplications, 2), 256)

    def loss(weights: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
        h = x.astype(dtype)
        for depth, (weight, bias) in enumerate(weights):
            if depth > 0:
                h = ACTIVATIONS[spec.activation](h)
            h = h @ weight.astype(dtype) + bias.astype(dtype)
        h = h.astype(jnp.float32)
        if spec.is_regression:
            return jnp.square(h - y).mean()
        return optax.softmax_cross_entropy_with_integer_labels(h, y).mean()

    def step(state: State, x: jax.Array, y: jax.Array) -> tuple[State, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(state[0], x, y)
        changes, moments = optimizer.update(gradients, state[1])
        return (optax.apply_updates(state[0], changes), moments), value

    def many_steps(state: State, x: jax.Array, y: jax.Array) -> tuple[State, jax.Array]:
        turns = jnp.arange(scanned_steps) % BATCHES
        return jax.lax.scan(lambda carry, i: step(carry, x[i], y[i]), state, turns)

    function = jax.jit(many_steps if mode == "scan" else step, donate_argnums=0)
    batches = [(xs, ys)] * BATCHES if mode == "scan" else list(zip(xs, ys, strict=True))
    current: State = (layers, optimizer.init(layers))

    def call(i: int) -> None:
        nonlocal current
        current, _ = function(current, *batches[i % BATCHES])

    time = microseconds_per_call(call, lambda: jax.block_until_ready(current))
    return time / scanned_steps if mode == "scan" else time


if __name__ == "__main__":
    device_name, threads, chosen_mode, *workloads = sys.argv[1:]
    use_device(device_name, int(threads))
    for workload in workloads:
        print(workload, time_step(MlpSpec.parse(workload), chosen_mode), sep="\t", flush=True)
