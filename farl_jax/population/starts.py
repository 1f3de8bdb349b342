"""The stage that begins each lane's episodes from a pool of its own, in place of the task's reset."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.population.simulation import by_lane
from farl_jax.population.stages import stage
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL
from farl_jax.tasks.episodes import EnvState, env_state_from, select
from farl_jax.tasks.task import LoadedTask


class StartPool(NamedTuple):
    """The starts from which each lane draws its episodes.

    Attributes:
        starts: Arrays of shape [lanes, starts, ...], whose rows the `place` method of the task's simulator takes.
        cumulative: The cumulative probabilities with which they are drawn, of shape [lanes, starts].
    """

    starts: Any
    cumulative: Any


@stage(1, level=LIGHT_WORK_LEVEL)
def reset_from_pool(
    task: LoadedTask, pool: StartPool, env_state: EnvState, keys: jax.Array, ended: jax.Array
) -> EnvState:
    """Start a new episode from its lane's pool in each environment where `ended` is true."""

    def draw(lane_pool: StartPool, lane_keys: jax.Array) -> Any:
        chances = jax.vmap(jax.random.uniform)(jax.random.wrap_key_data(lane_keys))
        rows = jnp.searchsorted(lane_pool.cumulative, chances)
        return jax.tree.map(lambda x: x[rows], lane_pool.starts)

    drawn = jax.vmap(draw)(pool, by_lane(len(pool.cumulative), keys))
    starts = jax.tree.map(lambda x: x.reshape(len(ended), *x.shape[2:]), drawn)
    simulator: Any = task.simulator
    return select(ended, env_state_from(task, simulator.place(starts, ended)), env_state)
