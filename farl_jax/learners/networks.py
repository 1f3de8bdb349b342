"""Multilayer perceptrons whose initial weights do not depend on how far their input is padded."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from farl_jax.tasks.batching import on_cpu

Layers = list[dict[str, jax.Array]]
ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


def init_mlp(key: jax.Array, sizes: Sequence[int], inputs: jax.Array | int, last_gain: float) -> Layers:
    """Layers through `sizes`, of whose first only `inputs` are real; the rest is zero padding.

    Weights are Gaussian at the scale of an orthogonal initialisation, which itself would depend on the
    padded shape. Each row has a key of its own for the same reason.
    """
    # One draw for all layers, since each draw is slow to compile. The input's rows come last in it.
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(sum(sizes[:-1])))
    noise = jax.vmap(jax.random.normal, (0, None))(keys, (max(sizes[1:]),))
    layers = []
    for i, (rows, columns) in enumerate(itertools.pairwise(sizes)):
        first, fan_in = (sum(sizes[1:i]), rows) if i else (sum(sizes[1:-1]), inputs)
        gain = last_gain if i == len(sizes) - 2 else 2**0.5
        scale = gain / jnp.sqrt(jnp.maximum(fan_in, columns)) * (jnp.arange(rows) < fan_in)
        layers.append({"w": noise[first : first + rows, :columns] * scale[:, None], "b": jnp.zeros(columns)})
    return layers


def mlp(layers: Layers, x: jax.Array, activation: str, layer_norm: bool = False) -> jax.Array:
    """Apply the layers to a [batch, inputs] array."""
    for layer in layers[:-1]:
        x = product(x, layer["w"]) + layer["b"][None]
        x = ACTIVATIONS[activation](jax.nn.standardize(x) if layer_norm else x)
    return product(x, layers[-1]["w"]) + layers[-1]["b"][None]


def product(x: jax.Array, w: jax.Array) -> jax.Array:
    """Of two matrices."""
    return _product(x, w) if on_cpu() else x @ w


@jax.custom_vjp
def _product(x: jax.Array, w: jax.Array) -> jax.Array:
    return x @ w


def _product_gradients(inputs: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Unless the transpose is kept apart, XLA's CPU backend folds it into a slower product that waits for threads."""
    x, w = inputs
    return g @ w.T, jax.lax.optimization_barrier(x.T) @ g


_product.defvjp(lambda x, w: (x @ w, (x, w)), _product_gradients)
