"""Multilayer perceptrons whose initial weights do not depend on how far their input is padded."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

Layers = list[dict[str, jax.Array]]
ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


def init_mlp(key: jax.Array, sizes: Sequence[int], inputs: jax.Array | int, last_gain: float) -> Layers:
    """Layers through `sizes`, of whose first only `inputs` are real; the rest is zero padding.

    Weights are Gaussian at the scale of an orthogonal initialisation, which itself would depend on the
    padded shape. Each row has a key of its own for the same reason.
    """
    layers = []
    for i, layer_key in enumerate(jax.random.split(key, len(sizes) - 1)):
        rows, columns = jnp.arange(sizes[i]), sizes[i + 1]
        fan_in = inputs if i == 0 else sizes[i]
        gain = last_gain if i == len(sizes) - 2 else 2**0.5
        keys = jax.vmap(jax.random.fold_in, (None, 0))(layer_key, rows)
        noise = jax.vmap(jax.random.normal, (0, None))(keys, (columns,))
        weights = noise * gain / jnp.sqrt(jnp.maximum(fan_in, columns)) * (rows < fan_in)[:, None]
        layers.append({"w": weights, "b": jnp.zeros(columns)})
    return layers


def mlp(layers: Layers, x: jax.Array, activation: str, layer_norm: bool = False) -> jax.Array:
    """Apply the layers to a [batch, inputs] array."""
    for layer in layers[:-1]:
        x = x @ layer["w"] + layer["b"][None]
        x = ACTIVATIONS[activation](jax.nn.standardize(x) if layer_norm else x)
    return x @ layers[-1]["w"] + layers[-1]["b"][None]
