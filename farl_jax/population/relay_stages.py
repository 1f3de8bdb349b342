"""The stages that `step.py` adds to the training step when a lane has a relay. They apply the rules in `relay.py`."""

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.learners.normalization import normalize
from farl_jax.population.lane_data import Schedule
from farl_jax.population.relay import (
    Assistance,
    RelayControl,
    RelayData,
    assistance_probability,
    begin_control,
    pass_control,
)
from farl_jax.population.simulation import StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.programs.dispatch import ProgramSet, observe_lanes, reward_lanes
from farl_jax.programs.past import PastArrays
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Interface


def first_control(relay: RelayData, keys: jax.Array, envs: int) -> RelayControl:
    """Decide who begins each environment's first episode, from one key per lane. The result has shape [lanes, envs]."""
    return begin_control(relay.on[:, None] * assistance_probability(0.0), _uniform_draws(keys, envs))


@stage(level=LIGHT_WORK_LEVEL)
def act_as_source(
    interface: Interface,
    observers: ProgramSet,
    relay: RelayData,
    control: RelayControl,
    obs: jax.Array,
    past: PastArrays | None,
    keys: jax.Array,
    actions: jax.Array,
) -> jax.Array:
    """Return `actions` [lanes, envs, ...], replaced by the source policy's wherever it is in control.

    The source samples its actions, because a policy that is only partly trained often stalls without the noise.
    """
    visible_obs = by_lane(len(actions), obs[:, : interface.visible])
    features = observe_lanes(observers, relay.observer, visible_obs, relay.obs_statistics.mean.shape[1], past)
    source_actions = jax.vmap(lambda learner, actor, obs, key: learner.act(actor, interface.actions, obs, key))(
        relay.learner, relay.actor, jax.vmap(normalize)(relay.obs_statistics, features), wrap_key_data(keys)
    )
    return select(control.attempt == 0, actions, source_actions)


@stage(level=LIGHT_WORK_LEVEL)
def hand_over(
    horizon: int,
    readiness: ProgramSet,
    relay: RelayData,
    schedule: Schedule,
    relay_state: tuple[RelayControl, jax.Array],
    step_number: jax.Array,
    keys: jax.Array,
    step_result: StepResult,
    active: jax.Array,
) -> tuple[tuple[RelayControl, jax.Array], jax.Array, Assistance]:
    """Run the readiness programs on a step, and decide who acts next in each environment.

    `relay_state` is the control and the readiness programs' episode memory. Return its next value, the flat mask of the
    environments to reset, and the relay's part in this step. A readiness of NaN causes no handoff.
    """
    (previous_control, memory), limit = relay_state, schedule.episode_limit[:, None]
    step_result, active = by_lane(len(memory), (step_result, active))
    ready, next_memory = reward_lanes(readiness, relay.readiness, step_result.transition, memory, 1)
    control, ended, handoff = pass_control(
        previous_control,
        ready[..., 0] > 0,
        step_result.ended,
        step_result.transition.t + 1,
        jnp.where(limit > 0, jnp.minimum(limit, horizon), horizon),
        (relay.on * assistance_probability(schedule.progress(step_number)))[:, None],
        _uniform_draws(wrap_key_data(keys), active.shape[1]),
    )
    relay_state = select(
        active, (control, jnp.where(ended[..., None], relay.memory[:, None], next_memory)), relay_state
    )
    return (
        relay_state,
        (ended & active).ravel(),
        Assistance(previous_control.attempt == 0, ~previous_control.assisted, handoff),
    )


def _uniform_draws(keys: jax.Array, envs: int) -> jax.Array:
    """Return uniform numbers [lanes, envs]. Their keys are derived separately, so a relay changes no other draw."""
    return jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 2**30), (envs,)))(keys)
