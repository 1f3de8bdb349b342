"""The stages that a step gains when a lane has a relay. `relay.py` has the rules that they apply."""

import jax
import jax.numpy as jnp
from jax.random import wrap_key_data

from farl_jax.learners.normalization import normalize
from farl_jax.population.lane_data import Schedule
from farl_jax.population.relay import Assistance, Control, RelayData, assistance, begin_control, pass_control
from farl_jax.population.simulation import StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.programs.dispatch import ProgramSet, observe_lanes, reward_lanes
from farl_jax.tasks.batching import LIGHT
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Interface


def first_control(relay: RelayData, keys: jax.Array, envs: int) -> Control:
    return begin_control(relay.on[:, None] * assistance(0.0), _draws(keys, envs))


@stage(level=LIGHT)
def act_as_source(
    interface: Interface,
    observers: ProgramSet,
    relay: RelayData,
    control: Control,
    obs: jax.Array,
    keys: jax.Array,
    actions: jax.Array,
) -> jax.Array:
    """Replace the learner's actions wherever the source is in control.

    The source samples its actions: a policy that is only partly trained often stalls without the noise.
    """
    seen = by_lane(len(actions), obs[:, : interface.visible])
    features = observe_lanes(observers, relay.observer, seen, relay.obs_statistics.mean.shape[1])
    theirs = jax.vmap(lambda learner, actor, obs, key: learner.act(actor, interface.actions, obs, key))(
        relay.learner, relay.actor, jax.vmap(normalize)(relay.obs_statistics, features), wrap_key_data(keys)
    )
    return select(control.attempt == 0, actions, theirs)


@stage(level=LIGHT)
def hand_over(
    horizon: int,
    readiness: ProgramSet,
    relay: RelayData,
    schedule: Schedule,
    state: tuple[Control, jax.Array],
    number: jax.Array,
    keys: jax.Array,
    step_result: StepResult,
    active: jax.Array,
) -> tuple[tuple[Control, jax.Array], jax.Array, Assistance]:
    """After step `number`, return the next control and readiness memory, the worlds to reset, and who acted.

    A readiness that is not a number hands nothing over.
    """
    (before, memory), limit = state, schedule.episode_limit[:, None]
    step_result, active = by_lane(len(memory), (step_result, active))
    ready, later = reward_lanes(readiness, relay.readiness, step_result.transition, memory, 1)
    progress = (number - 1) // schedule.rollout / schedule.iterations
    control, ended, handoff = pass_control(
        before,
        ready[..., 0] > 0,
        step_result.ended,
        step_result.transition.t + 1,
        jnp.where(limit > 0, jnp.minimum(limit, horizon), horizon),
        (relay.on * assistance(progress))[:, None],
        _draws(wrap_key_data(keys), active.shape[1]),
    )
    state = select(active, (control, jnp.where(ended[..., None], relay.memory[:, None], later)), state)
    return state, (ended & active).ravel(), Assistance(before.attempt == 0, ~before.assisted, handoff)


def _draws(keys: jax.Array, envs: int) -> jax.Array:
    """Uniform numbers from a branch of their own, so that a relay shifts no other draw."""
    return jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 2**30), (envs,)))(keys)
