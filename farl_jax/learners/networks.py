"""Initialises and applies a learner's networks: an MLP, or a user's Flax module with a linear output layer.

The MLP's initial weights do not depend on how much zero padding its input has, so a lane starts from the same weights
whichever lanes it is batched with.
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


def load_module(spec: Any) -> nn.Module | None:
    """Return the Flax module for a `network` setting: a module, its class, a reference to either, or its JSON."""
    if spec is None:
        return None
    module = resolve(spec) if isinstance(spec, str) else from_json(spec) if isinstance(spec, Mapping) else spec
    if isinstance(module, type) and issubclass(module, nn.Module):
        try:
            module = module()
        except TypeError as error:
            raise UserError(f"the network {spec} cannot be made without arguments: {error}") from error
    if not isinstance(module, nn.Module):
        raise UserError("a network must be a flax.linen.Module; wrap an NNX module in flax.nnx.bridge.to_linen")
    # This refuses a module that no run could store, and turns its lists into tuples, which JAX can hash.
    return from_json(to_json(module))


def init_network(
    key: jax.Array, module: Any, hidden: Sequence[int], obs: jax.Array, outputs: int, gain: float, bias: Any
) -> Any:
    """Return the parameters of a Flax `module` with its output layer, or those of an MLP if `module` is None.

    The example `obs` has shape [features], and is one for each real feature and zero for padding.
    """
    params: Any
    if module is None:
        params = layers = init_mlp(key, (len(obs), *hidden, outputs), obs.sum(), gain)
    else:
        module_key, output_key = jax.random.split(key)
        features, variables = module.init_with_output(module_key, obs[None])
        if other_collections := sorted(variables.keys() - {"params"}):
            raise UserError(
                f"the network has the variables {other_collections[0]!r}, but only its `params` can be trained"
            )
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


def init_mlp(key: jax.Array, sizes: Sequence[int], real_inputs: jax.Array | int, last_gain: float) -> Layers:
    """Return the layers of an MLP whose widths, from input to output, are `sizes`.

    Only the first `real_inputs` inputs are features. The rest are padding, and get zero weights. The weights are
    Gaussian with the scale of an orthogonal initialisation, because a true orthogonal one would depend on the padded
    shape. For the same reason, each row of weights has its own random key. The last layer's gain is `last_gain`.
    """
    # All layers share one random draw, since each draw is slow to compile. The input layer's rows come last in it, so
    # that padding does not shift the rows of the other layers.
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(sum(sizes[:-1])))
    noise = jax.vmap(jax.random.normal, (0, None))(keys, (max(sizes[1:]),))
    layers = []
    for i, (rows, columns) in enumerate(itertools.pairwise(sizes)):
        first_row, fan_in = (sum(sizes[1:i]), rows) if i else (sum(sizes[1:-1]), real_inputs)
        gain = last_gain if i == len(sizes) - 2 else 2**0.5
        scale = gain / jnp.sqrt(jnp.maximum(fan_in, columns)) * (jnp.arange(rows) < fan_in)
        layers.append({"w": noise[first_row : first_row + rows, :columns] * scale[:, None], "b": jnp.zeros(columns)})
    return layers


def mlp(layers: Layers, x: jax.Array, activation: str, layer_norm: bool = False) -> jax.Array:
    """Map inputs [batch, inputs] to [batch, outputs]. The last layer is linear."""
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


def _matmul_gradients(inputs: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the gradients of x @ w with respect to x and w.

    The barrier keeps the transpose of x a separate operation. Otherwise XLA's CPU backend folds it into a slower kind
    of product that waits for threads.
    """
    x, w = inputs
    return cotangent @ w.T, jax.lax.optimization_barrier(x.T) @ cotangent


_matmul.defvjp(lambda x, w: (x @ w, (x, w)), _matmul_gradients)
