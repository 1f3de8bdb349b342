"""LoRA by path, on models that know nothing of it."""

import doctest

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from farl_jax import UserError
from farl_jax.skills import init_lora, lora, merge_lora

KEY, X = jax.random.key(0), jnp.ones((1, 3, 8))


def shapes(adapter):
    return {layer: (factors["a"].shape, factors["b"].shape) for layer, factors in adapter.items()}


def test_the_modules_example_runs():
    assert tuple(doctest.testmod(lora)) == (0, 6)


def test_only_the_chosen_kernels_change_and_by_the_scaled_product():
    params = {"one": {"kernel": jnp.ones((2, 2)), "bias": jnp.ones(2)}, "two": {"kernel": jnp.ones((2, 2))}}
    assert jax.tree.all(jax.tree.map(np.array_equal, merge_lora(params, init_lora(KEY, params, "*")), params))
    merged = merge_lora(params, {"one": {"a": jnp.array([[1.0], [2]]), "b": jnp.array([[3.0, 4]])}}, scale=0.5)
    assert jax.tree.map(lambda x: x.tolist(), merged) == {
        "one": {"kernel": [[2.5, 3], [4, 5]], "bias": [1, 1]},
        "two": {"kernel": [[1, 1], [1, 1]]},
    }


def test_attentions_kernels_are_split_between_their_inputs_and_outputs():
    params = nn.MultiHeadDotProductAttention(num_heads=2, qkv_features=12).init(KEY, X)["params"]
    assert shapes(init_lora(KEY, params, ["query", "out"], 3)) == {"query": ((8, 3), (3, 12)), "out": ((12, 3), (3, 8))}


@pytest.mark.parametrize(
    "model",
    [
        nnx.bridge.to_linen(nnx.Linear, 8, 2),
        nn.Dense(2, kernel_init=nn.with_partitioning(nn.initializers.ones, (None, "model"))),
        nn.Dense(2, param_dtype=jnp.bfloat16),
    ],
    ids=["nnx", "partitioned", "bfloat16"],
)
def test_an_adapter_gets_a_gradient_in_models_as_large_ones_are_written(model):
    model = nn.Sequential([model])
    params = model.init(KEY, X)["params"]
    adapter = init_lora(KEY, params, "layers_0")
    gradient = jax.grad(lambda adapter: model.apply({"params": merge_lora(params, adapter)}, X).sum())(adapter)
    assert np.abs(gradient["layers_0"]["b"]).min() > 0


@pytest.mark.parametrize(
    ("layers", "rank", "cause"),
    [(["dense", "*/qeury"], 4, r"unknown layer '\*/qeury'.* Valid: dense\."), ([], 4, "a pattern"), ("*", 0, "rank")],
)
def test_a_choice_that_adapts_nothing_is_refused(layers, rank, cause):
    with pytest.raises(UserError, match=cause):
        init_lora(KEY, {"dense": {"kernel": X[0]}, "norm": {"scale": X}}, layers, rank)
