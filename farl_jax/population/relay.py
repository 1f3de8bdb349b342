"""The rules of policy relay (FARL, C.2), which decide who acts in each environment.

In a relay, a frozen policy called the source begins some episodes. It hands control to the learner once a readiness
program says so. `relaying.py` applies these rules inside the training step.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MAX_ATTEMPTS = 3  # The number of episodes in a row in which the source may try to reach a handoff.


class RelayData(NamedTuple):
    """Each lane's frozen source policy and readiness program.

    Attributes:
        on: Whether the lane has a relay. A lane without one holds an unused copy of another lane's.
        learner: The learner that trained the source, whose `act` runs it.
        actor: The source's parameters.
        obs_statistics: The statistics that normalise the source's input.
        observer: The index of the source's observation program in `Layout.source_observers`.
        readiness: The index of the readiness program in `Layout.readiness`.
        memory: The readiness program's episode memory at the start of an episode.
        tag: The class of `learner`, as a static node.
    """

    on: Any
    learner: Any
    actor: Any
    obs_statistics: Any
    observer: Any
    readiness: Any
    memory: Any
    tag: Any = None


class RelayControl(NamedTuple):
    """Who is acting in each environment.

    Attributes:
        attempt: The number of the source's current attempt to reach a handoff, from 1, or 0 while the learner acts.
        assisted: Whether the source began the current episode.
    """

    attempt: Any
    assisted: Any


class Assistance(NamedTuple):
    """The relay's part in one step of each environment.

    Attributes:
        own: Whether the learner chose the action.
        unassisted: Whether the learner has acted since the start of the episode.
        handoff: Whether the source handed control to the learner after this step.
    """

    own: Any
    unassisted: Any
    handoff: Any


def assistance_probability(progress: Any) -> jax.Array:
    """Return the probability that the source begins an episode, when the share `progress` of training is done."""
    return 0.5 * jnp.maximum(0.0, 1 - progress / 0.8)


def leaves_time(t: Any, horizon: Any) -> Any:
    """Tell whether a handoff after `t` steps leaves the learner at least a quarter of the horizon."""
    return 4 * (horizon - t) >= horizon


def begin_control(chance: Any, draw: jax.Array) -> RelayControl:
    """Return the control of the first episodes. The source begins those whose uniform `draw` is below `chance`."""
    return RelayControl((draw < chance).astype(jnp.int32), draw < chance)


def pass_control(
    control: RelayControl, ready: Any, ended: Any, t: Any, horizon: Any, chance: Any, draw: jax.Array
) -> tuple[RelayControl, jax.Array, jax.Array]:
    """Decide who acts next, after a step that brought the episode to `t` steps.

    The source's attempt fails when its episode ends, or when no later handoff could leave enough time. The environment
    is then reset, and the source tries again. After `MAX_ATTEMPTS` failures, or once `chance` has faded to 0, the
    learner begins the next episode itself.

    Args:
        control: The control during the step.
        ready: Whether the readiness program allows a handoff.
        ended: Whether the step ended the episode.
        t: The number of steps in the episode so far.
        horizon: The greatest length of an episode.
        chance: The probability that the source begins a new episode.
        draw: Uniform numbers in [0, 1) that are compared with `chance`.

    Returns:
        The next control, whether the environment must be reset, and whether the source handed over.
    """
    source_acted = control.attempt > 0
    handoff = source_acted & ready & ~ended & leaves_time(t, horizon)
    failed = source_acted & ~handoff & (ended | ~leaves_time(t + 1, horizon))
    retry = failed & (control.attempt < MAX_ATTEMPTS) & (chance > 0)
    current_attempt = jnp.where(handoff, 0, control.attempt)
    attempt = jnp.where(failed, retry * (control.attempt + 1), jnp.where(ended, draw < chance, current_attempt))
    return RelayControl(attempt, jnp.where(ended | failed, attempt > 0, control.assisted)), ended | failed, handoff
