"""A program's matrix products run on every platform at the precision at which they were checked."""

import re

import jax.export
import pytest

PRODUCTS = {
    "matmul": "(jnp.outer(x, x) @ x)[0]",
    "einsum": "jnp.einsum('i,ij,j', x, jnp.outer(x, x), x)",
    "jitted": "jax.jit(jnp.dot)(x, x)",
    "scanned": "jax.lax.scan(lambda total, _: (total + x @ x, None), 0.0, length=2)[0]",
    "gradient": "jax.grad(lambda y: y @ x)(x)[0]",
    "convolution": "jnp.convolve(x, jnp.ones(2))[0]",
}
SOURCE = """import jax
import jax.numpy as jnp

def product(x):
    return {}

def observe(obs):
    return jnp.stack([product(obs.vector)])

def reward(step):
    return product(step.next_obs.vector)
"""


@pytest.mark.parametrize("expression", PRODUCTS.values(), ids=PRODUCTS)
def test_exported_products_have_the_highest_precision(checker, expression):
    program = checker("cartpole").check(SOURCE.format(expression))
    for serialized in (program._observe, program._reward):
        text = jax.export.deserialize(bytearray(serialized)).mlir_module()
        products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
        assert products and all(line.count("HIGHEST") == 2 for line in products), products
