import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.tasks.batching import vmap_envs


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU takes worlds in groups")
@pytest.mark.parametrize(("size", "worlds", "group"), [(2, 64, 64), (20, 64, 16), (36, 62, 2), (64, 6, 1)])
def test_a_cpu_never_gets_a_batch_of_matrices_that_jaxlib_would_split(size, worlds, group):
    def root(scale):
        return jax.lax.scan(lambda x, _: (jnp.linalg.cholesky(x), None), scale * jnp.eye(size), length=2)[0][0, 0]

    scales = jnp.arange(1.0, worlds + 1)
    np.testing.assert_allclose(vmap_envs(root, scales**4), scales, rtol=1e-6)
    traced = str(jax.make_jaxpr(lambda scales: vmap_envs(root, scales))(scales))
    assert re.findall(r"f32\[([\d,]+)\] = cholesky", traced) == [f"{group},{size},{size}"]


def test_groups_take_keys_and_empty_arrays():
    def draw(key, nothing):
        return jax.random.uniform(key) * jnp.linalg.cholesky(jnp.eye(40))[0, 0], nothing

    given = jax.random.split(jax.random.key(0), 6), jnp.zeros((6, 0, 3))
    jax.tree.map(np.testing.assert_array_equal, vmap_envs(draw, *given), jax.vmap(draw)(*given))


def test_a_function_is_traced_once_for_batches_of_any_size():
    traces = []

    def double(x):
        traces.append(x)
        return 2 * x

    assert [jax.jit(lambda x: vmap_envs(double, x))(jnp.ones(n)).sum() for n in (3, 5)] == [6, 10]
    assert len(traces) == 1
