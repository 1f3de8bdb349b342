import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.programs.dispatch import dispatch


@pytest.mark.parametrize("counts", [None, (2, 1, 1), (3, 2, 1)])
def test_each_lane_gets_its_own_program_and_no_other_ones_nan(counts):
    """The third lane is padding. A count may be larger than a program's lanes, as on one of several devices."""
    inputs = jnp.array([[1.0, 2.0], [-1.0, -2.0], [0.0, 0.0], [4.0, 9.0], [5.0, 6.0]])
    result = dispatch([lambda x: x + 10, jnp.sqrt, lambda x: -x], counts, jnp.array([2, 0, 3, 1, 0]), inputs)
    np.testing.assert_array_equal(np.delete(result, 2, axis=0), [[-1, -2], [9, 8], [2, 3], [15, 16]])


def test_in_one_batch_the_arithmetic_does_not_grow_with_the_number_of_programs():
    def flops(programs):
        branches = [lambda x, i=i: x @ (jnp.eye(64) + i) for i in range(programs)]
        step = jax.jit(lambda which, x: dispatch(branches, [32 // programs] * programs, which, x))
        return step.lower(jnp.zeros(32, int), jnp.zeros((32, 64, 64))).cost_analysis()["flops"]

    assert flops(1) <= flops(16) < 1.05 * flops(1)
