"""A learner's networks: an MLP, or a user's Flax module with a linear output layer.

The MLP's initial weights do not depend on how far its input is padded.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from farl_jax.errors import UserError
from farl_jax.references import from_json, resolve, to_json
from farl_jax.tasks.batching import on_cpu

Layers = list[dict[str, jax.Array]]
ACTIVATIONS = {"tanh": jnp.tanh, "relu": jax.nn.relu}


def load_module(given: Any) -> nn.Module | None:
    """Return the Flax module for a `network` setting: a module, its class, a reference to either, or its JSON."""
    if given is None:
        return None
    module = resolve(given) if isinstance(given, str) else from_json(given) if isinstance(given, Mapping) else given
    if isinstance(module, type) and issubclass(module, nn.Module):
        try:
            module = module()
        except TypeError as error:
            raise UserError(f"the network {given} cannot be made without arguments: {error}") from error
    if not isinstance(module, nn.Module):
        raise UserError("a network must be a flax.linen.Module; wrap an NNX module in flax.nnx.bridge.to_linen")
    # This refuses a module that no run could store, and turns its lists into tuples, which JAX can hash.
    return from_json(to_json(module))


def init_network(
    key: jax.Array, module: Any, hidden: Sequence[int], obs: jax.Array, outputs: int, gain: float, bias: Any
) -> Any:
    """Return the parameters of a Flax `module` with its output layer, or without a module those of an MLP.

    The example `obs` has shape [features], and is one for each real feature and zero for padding.
    """
    params: Any
    if module is None:
        params = layers = init_mlp(key, (len(obs), *hidden, outputs), obs.sum(), gain)
    else:
        module_key, output_key = jax.random.split(key)
        features, variables = module.init_with_output(module_key, obs[None])
        if others := sorted(variables.keys() - {"params"}):
            raise UserError(f"the network has the variables {others[0]!r}, but only its `params` can be trained")
        layers = init_mlp(output_key, (features.size, outputs), features.size, gain)
        params = {"module": variables.get("params", {}), "output": layers}
    layers[-1]["b"] += bias
    return params


def apply_network(module: Any, params: Any, x: jax.Array, activation: str, layer_norm: bool) -> jax.Array:
    """Map inputs [batch, features] to [batch, outputs] with parameters from `init_network`."""
    if module is None:
        return mlp(params, x, activation, layer_norm)
    features = module.apply({"params": params.get("module", {})}, x)
    return mlp(params["output"], features.reshape(len(x), -1), activation)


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
        x = matmul(x, layer["w"]) + layer["b"][None]
        x = ACTIVATIONS[activation](jax.nn.standardize(x) if layer_norm else x)
    return matmul(x, layers[-1]["w"]) + layers[-1]["b"][None]


def matmul(x: jax.Array, w: jax.Array) -> jax.Array:
    """Matrix product x @ w, with a backward pass that is faster on CPUs."""
    return _matmul(x, w) if on_cpu() else x @ w


@jax.custom_vjp
def _matmul(x: jax.Array, w: jax.Array) -> jax.Array:
    return x @ w


def _matmul_gradients(inputs: tuple[jax.Array, jax.Array], g: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Unless the transpose is kept apart, XLA's CPU backend folds it into a slower product that waits for threads."""
    x, w = inputs
    return g @ w.T, jax.lax.optimization_barrier(x.T) @ g


_matmul.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_gradients)
