import re

import jax
import numpy as np

from farl_jax import load_task
from farl_jax.population.mesh import map_over_devices, mesh_for, to_devices, to_host


def test_lanes_are_dealt_out_in_turn_with_their_worlds():
    mesh, env_state = mesh_for(load_task("doorkey"), 4), np.arange(8)
    placed = to_devices(mesh, 4, env_state)
    assert [shard.data.tolist() for shard in placed.addressable_shards] == [[0, 1, 4, 5], [2, 3, 6, 7]]
    assert to_host(mesh, 4, placed).tolist() == env_state.tolist()


def test_no_empty_array_is_an_input_of_the_devices():
    mesh, nothing = mesh_for(load_task("doorkey"), 2), np.zeros(0, int)
    run = jax.jit(
        lambda *rows: map_over_devices(mesh, lambda x, empty: (x + empty.sum() + x[nothing].sum(), empty), *rows)
    )
    rows = to_devices(mesh, 2, (np.ones(2), np.ones((2, 0))))
    (inputs,) = re.findall(r"manual_axes=.*", run.lower(*rows).as_text())
    assert "tensor<1xf32>" in inputs and not re.search("[<x]0x", inputs)
    assert [x.tolist() for x in run(*rows)] == [[1, 1], [[], []]]
