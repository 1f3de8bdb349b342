"""Policy relay (FARL, C.2): who acts in each environment, the frozen source or the learner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MAX_ATTEMPTS = 3


class RelayData(NamedTuple):
    """A lane's frozen source and its readiness program. Lanes that are not `on` carry a neighbour's, unused."""

    on: Any
    learner: Any
    actor: Any
    obs_statistics: Any
    observer: Any
    readiness: Any
    memory: Any


class Control(NamedTuple):
    """`attempt` counts the source's tries at this reset, and is 0 while the learner acts.

    `assisted` marks an episode that the source began.
    """

    attempt: Any
    assisted: Any


class Assistance(NamedTuple):
    """For one step: whether it was the learner's `own`, its episode is `unassisted`, and it ended in a `handoff`."""

    own: Any
    unassisted: Any
    handoff: Any


def assistance(progress: Any) -> jax.Array:
    """The chance that the source begins an episode, when this share of training is done."""
    return 0.5 * jnp.maximum(0.0, 1 - progress / 0.8)


def leaves_time(t: Any, horizon: Any) -> Any:
    """Whether a handoff after `t` steps leaves the learner a quarter of the horizon."""
    return 4 * (horizon - t) >= horizon


def begin_control(chance: Any, draw: jax.Array) -> Control:
    return Control((draw < chance).astype(jnp.int32), draw < chance)


def pass_control(
    control: Control, ready: Any, ended: Any, t: Any, horizon: Any, chance: Any, draw: jax.Array
) -> tuple[Control, jax.Array, jax.Array]:
    """Control after a step that brought the episode to `t`, whether it ends there, and whether it was handed over.

    An attempt fails when its episode ends or no handoff can leave enough time. After the third, or once
    assistance has faded, the learner gets an ordinary reset.
    """
    sourced = control.attempt > 0
    handoff = sourced & ready & ~ended & leaves_time(t, horizon)
    failed = sourced & ~handoff & (ended | ~leaves_time(t + 1, horizon))
    again = failed & (control.attempt < MAX_ATTEMPTS) & (chance > 0)
    going_on = jnp.where(handoff, 0, control.attempt)
    attempt = jnp.where(failed, again * (control.attempt + 1), jnp.where(ended, draw < chance, going_on))
    return Control(attempt, jnp.where(ended | failed, attempt > 0, control.assisted)), ended | failed, handoff
