import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax.programs.bank import all_then_select, one_lane_at_a_time


@pytest.mark.parametrize("dispatch", [all_then_select, one_lane_at_a_time])
def test_each_lane_gets_its_own_program_and_no_other_ones_nan(dispatch):
    inputs = jnp.array([[1.0, 2.0], [-1.0, -2.0], [4.0, 9.0]])
    result = dispatch([lambda x: x + 10, jnp.sqrt, lambda x: -x], jnp.array([2, 0, 1]), inputs)
    np.testing.assert_array_equal(result, [[-1, -2], [9, 8], [2, 3]])
