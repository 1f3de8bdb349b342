"""Low-rank adapters (LoRA, Hu et al., 2022) for the dense layers of any Flax model, which are chosen by their paths.

A layer's path is the names that lead to its `kernel` in the model's parameters, as in `encoder/block_0/Dense_1`. The
model's code does not change: it is run on parameters to which the adapter has been added.

>>> import flax.linen as nn
>>> model, key, x = nn.Sequential([nn.Dense(8), nn.relu, nn.Dense(2)]), jax.random.key(0), jnp.ones((1, 4))
>>> params = model.init(key, x)["params"]
>>> lora = init_lora(key, params, ["layers_0"], rank=2)
>>> jax.tree.map(jnp.shape, lora)
{'layers_0': {'a': (4, 2), 'b': (2, 8)}}
>>> model.apply({"params": merge_lora(params, lora)}, x).shape
(1, 2)
"""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.errors import UserError, unknown

Lora = dict[str, dict[str, jax.Array]]


def init_lora(key: jax.Array, params: Any, layers: str | Sequence[str], rank: int = 16) -> Lora:
    """Return an adapter for some dense layers of a Flax model. It changes nothing until it is trained.

    Args:
        key: A random key.
        params: The model's parameters, as nested dicts.
        layers: One or more patterns for the layers' paths, in which `*` stands for any text, as in `*/query`. Each must
            match a layer.
        rank: The adapter's rank.

    Returns:
        For each layer's path, the matrices `a` [inputs, rank] and `b` [rank, outputs]. A kernel with more than two
        axes, as in attention, is treated as the most nearly square matrix to which it can be reshaped.
    """
    kernels = {layer: x for path, x in jax.tree.leaves_with_path(params) if (layer := _layer_of(path)) is not None}
    patterns = [layers] if isinstance(layers, str) else list(layers)
    if rank < 1 or not patterns:
        raise UserError("a LoRA needs a rank of at least 1, and a pattern for the layers that it adapts")
    for pattern in patterns:
        if not any(fnmatchcase(layer, pattern) for layer in kernels):
            raise UserError(unknown("layer", pattern, kernels))

    def factors(key: jax.Array, shape: tuple[int, ...]) -> dict[str, jax.Array]:
        inputs, outputs = min(((math.prod(shape[:i]), math.prod(shape[i:])) for i in range(1, len(shape))), key=sum)
        return {"a": jax.random.normal(key, (inputs, rank)) / math.sqrt(inputs), "b": jnp.zeros((rank, outputs))}

    chosen = [layer for layer in kernels if any(fnmatchcase(layer, pattern) for pattern in patterns)]
    return {layer: factors(jax.random.fold_in(key, i), kernels[layer].shape) for i, layer in enumerate(chosen)}


def merge_lora(params: Any, lora: Lora, scale: float = 1.0) -> Any:
    """Return `params` with each adapted kernel W replaced by W + scale * A B.

    Args:
        params: The model's parameters, as `init_lora` was given them.
        lora: An adapter from `init_lora`, or an empty dict for none.
        scale: The LoRA paper's alpha divided by the rank.
    """

    def merged(path: Any, x: jax.Array) -> jax.Array:
        if (layer := _layer_of(path)) not in lora:
            return x
        return x + (scale * lora[layer]["a"] @ lora[layer]["b"]).reshape(x.shape).astype(x.dtype)

    return jax.tree.map_with_path(merged, params)


def _layer_of(path: Any) -> Any:
    """Return the path of the layer whose kernel is at `path` in a tree, or None if something else is there."""
    names = jax.tree_util.keystr(path, simple=True, separator="/").removesuffix("/value").split("/")
    return "/".join(names[:-1]) if names[-1] == "kernel" else None
