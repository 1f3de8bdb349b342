"""Detects a design that is a controller: its observation program computes the action, and the policy only copies it.

Such a design may solve the task, but it holds no reward from which a policy could learn to.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.population.policy import Actor
from farl_jax.tasks.interface import Discrete
from farl_jax.tasks.rollouts import Rollouts

EPISODES = 4  # The number of recorded episodes on which a policy is tested.
_MAX_STEPS = 250  # Of each episode, at most this many steps are used.
_FEWEST_STEPS = 8
_COPIED = 0.8  # An input is copied if taking it as the action removes this share of a constant action's error.


def copies_its_input(actor: Actor, rollouts: Rollouts) -> bool:
    """Tell whether most of a policy's actions in its own episodes repeat values that its program computed.

    A value that is part of the raw observation or of the policy's last output does not count. What `transform_action`
    makes of an output of zero does, since that function can be a controller too.
    """
    valid, interface = rollouts.valid[:EPISODES, :_MAX_STEPS], actor.interface
    obs = rollouts.steps.obs[:EPISODES, :_MAX_STEPS, : interface.visible]
    if valid.sum() < _FEWEST_STEPS:
        return False

    def step(state: jax.Array, obs: jax.Array) -> tuple[jax.Array, Any]:
        past = actor.past(obs, state)
        zeros = jnp.broadcast_to(zero := interface.actions.zero(), (len(obs), *zero.shape))
        unaided = actor.transform(zeros, obs, past and past._replace(action=zeros))
        action, after = actor.step(obs, state)
        return after, (action, actor.observe(obs, past), unaided, past.action if past else zeros)

    _, by_time = jax.lax.scan(step, jnp.zeros((len(obs), actor.state_size)), np.swapaxes(obs, 0, 1))
    action, features, unaided, last = (np.asarray(x).swapaxes(0, 1)[valid].reshape(valid.sum(), -1) for x in by_time)
    given = np.hstack([obs[valid], last]).T
    inputs = np.hstack([features, unaided]).T
    is_computed = np.array([not np.isclose(x, given, atol=1e-6).all(axis=1).any() for x in inputs])
    if not is_computed.any():
        return False
    if isinstance(interface.actions, Discrete):
        return _copies_choice(action[:, 0], inputs, is_computed, interface.actions.size)
    computed = inputs[is_computed]
    as_given = np.asarray(interface.actions.from_policy(action))
    copied = [
        _copies_value(own, computed) or _copies_value(scaled, computed)
        for own, scaled in zip(action.T, as_given.T, strict=True)
        if own.std() > 1e-3
    ]
    # Half is too few: one of an arm's two motors may well learn to follow the direction to a target.
    return 2 * sum(copied) > len(copied)


def _copies_value(action: np.ndarray, computed: np.ndarray) -> bool:
    """Tell whether an action [steps] is near to a row of `computed` [values, steps], within the action's own range."""
    errors = np.mean((computed.clip(action.min(), action.max()) - action) ** 2, axis=1)
    return bool(errors.min() <= (1 - _COPIED) * action.var())


def _copies_choice(action: np.ndarray, inputs: np.ndarray, is_computed: np.ndarray, choices: int) -> bool:
    """Tell whether a discrete action [steps] is given by `inputs` [values, steps] that a program computes.

    One row may code it, or consecutive rows may hold a flag for each choice, of which few are on at once.
    """

    def mistakes(code: np.ndarray) -> int:
        return sum(np.sum(code == value) - np.bincount(action[code == value]).max() for value in np.unique(code))

    counts = [mistakes(code) for code in inputs[is_computed] if len(np.unique(code)) <= choices]
    for first in range(len(inputs) - choices + 1):
        flags, rows = inputs[first : first + choices] > 0, inputs[first : first + choices]
        if is_computed[first : first + choices].any() and len(np.unique(rows)) == 2 and flags.mean() <= 0.5:
            counts.append(np.sum(~flags[action, np.arange(len(action))]))
    usual = mistakes(np.zeros(len(action)))
    return bool(usual > 0 and any(count <= (1 - _COPIED) * usual for count in counts))
