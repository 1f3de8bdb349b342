"""Checks that a learner suits a task and follows the `Learner` interface, by tracing it once before training."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from farl_jax.errors import UserError
from farl_jax.learners import LEARNERS, learners_for
from farl_jax.learners.base import Learner
from farl_jax.learners.experience import zero_batches, zero_experience
from farl_jax.tasks.interface import Actions, Discrete

MAX_LEARNER_METRICS = 8  # The engine pads every learner's metrics to this length.


def check_learner(learner: Learner, actions: Actions, features: int) -> None:
    """Raise a `UserError` if the learner cannot take these actions, or if its methods break their contracts."""
    if not isinstance(actions, learner.action_spaces):
        kind, others = "discrete" if isinstance(actions, Discrete) else "continuous", ", ".join(learners_for(actions))
        raise UserError(f"{learner.name} cannot take this task's {kind} actions; choose from {others}")
    # A built-in learner with the default MLP is known to follow the interface.
    if type(learner) in LEARNERS.values() and learner.network is None:
        return
    if len(learner.metric_names) > MAX_LEARNER_METRICS:
        raise UserError(f"{learner.name} has {len(learner.metric_names)} metrics; the limit is {MAX_LEARNER_METRICS}")
    try:
        jax.eval_shape(lambda traced: _call_every_method(traced, actions, features), learner)
    except (AssertionError, NotImplementedError) as error:
        raise UserError(f"{learner.name} does not fit the Learner interface: {error}") from error


def _call_every_method(learner: Learner, actions: Actions, features: int) -> None:
    """Call `init`, `act`, `greedy_action` and `update` on dummy inputs, and assert the shapes of their results."""
    key, obs = jax.random.key(0), jnp.ones((learner.envs, features))
    state, action_shape = learner.init(key, actions, obs[0]), (learner.envs, *actions.zero().shape)
    assert hasattr(state, "actor"), "the state from `init` has no attribute `actor`"
    assert _is_plain(state.actor), "`state.actor` must be nested dicts and lists of arrays, so that it can be stored"
    chex.assert_shape(learner.act(state.actor, actions, obs, key), action_shape, custom_message="the result of `act`")
    greedy = learner.greedy_action(state.actor, actions, obs)
    chex.assert_shape(greedy, action_shape, custom_message="the result of `greedy_action`")
    data: Any = zero_experience(actions, features, (learner.rollout, learner.envs))
    if learner.replay:
        data = zero_batches(actions, features, (getattr(learner, "policy_delay", 1), learner.replay.batch_size))
    updated, metrics = learner.update(state, actions, data, key, jnp.float32(0))
    chex.assert_trees_all_equal_shapes_and_dtypes(updated, state)
    chex.assert_shape(metrics, (len(learner.metric_names),), custom_message="the metrics from `update`")


def _is_plain(tree: Any) -> bool:
    """Tell whether a tree consists only of lists, dicts with string keys and arrays."""
    if isinstance(tree, dict):
        return all(isinstance(name, str) and _is_plain(entry) for name, entry in tree.items())
    return all(map(_is_plain, tree)) if isinstance(tree, list) else hasattr(tree, "shape")
