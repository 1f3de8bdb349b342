"""Runs a task to find the faults that tracing cannot show. The `check` and `draft` commands use it.

A task must give finite values, repeat from the same seed, respond to its actions, and tell episodes apart.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.interface import Box
from farl_jax.tasks.rollouts import Rollouts, roll_out
from farl_jax.tasks.task import LoadedTask
from farl_jax.tasks.toppling import toppling_warnings

_STARTS = 2  # The actions are tested from this many initial states.
# Repeated episodes are compared over this many steps only, because rounding differences on an accelerator grow.
_COMPARED_STEPS = 10


@functools.partial(jax.jit, static_argnums=0)
def _roll_out_variants(task: LoadedTask) -> Rollouts:
    """Run one random episode from each start, followed by variants of it that differ only in their actions.

    A `Box` has one variant per entry, in which that entry is negated. A `Discrete` has a single variant, in which every
    action is replaced by the next one.
    """
    space = task.interface.actions
    count = 1 + (space.size if isinstance(space, Box) else 1)
    keys, variant = jnp.repeat(jax.random.split(jax.random.key(0), _STARTS), count), np.tile(np.arange(count), _STARTS)

    def act(obs: jax.Array, keys: jax.Array) -> jax.Array:
        actions = jax.vmap(space.sample)(keys)
        if isinstance(space, Box):
            return jnp.where(variant[:, None] == 1 + np.arange(space.size)[None], -actions, actions)
        return (actions + variant) % space.size

    return roll_out(task, act, keys, jnp.ones(len(keys), bool), np.arange(len(keys)))


@raise_host_errors()
def audit(task: LoadedTask, probe: Rollouts) -> list[str]:
    """Raise a `UserError` for a fault that would defeat any search, and return warnings about lesser ones.

    `probe` holds episodes of the task under random actions.
    """
    for name, values in {"native reward": probe.steps.native_reward, **probe.steps.info}.items():
        if not np.isfinite(values[probe.valid]).all():
            raise UserError(
                f"the task's {name} is not finite under random actions; check its roots, logarithms and divisions"
            )
    first, second = (jax.device_get(_roll_out_variants(task)) for _ in range(2))
    observations = [np.where(run.valid[..., None], run.steps.next_obs, 0) for run in (first, second)]
    if not np.allclose(
        observations[0][:, :_COMPARED_STEPS], observations[1][:, :_COMPARED_STEPS], rtol=1e-3, atol=1e-4
    ):
        raise UserError("the same seed and actions give two different episodes; draw all randomness from the seed")

    trajectories = np.concatenate([observations[0].reshape(len(first.length), -1), first.outcome[:, None]], axis=1)
    trajectories = trajectories.reshape(_STARTS, -1, trajectories.shape[1])
    has_effect = (trajectories[:, 1:] != trajectories[:, :1]).any(axis=(0, 2))
    if not has_effect.any():
        raise UserError("no action changes the observation or the outcome; check the actuators, or `step`")
    warnings = [f"the action {task.interface.actions.names[i]} changes nothing" for i in np.flatnonzero(~has_effect)]
    return warnings + toppling_warnings(task) + _evaluator_warnings(task, probe)


def _evaluator_warnings(task: LoadedTask, probe: Rollouts) -> list[str]:
    """Warn if the probe's episodes all score alike or all start alike. Raise if all end at their first step."""
    warnings, starts = [], probe.steps.obs[:, 0]
    if task.definition.horizon > 1 and probe.length.max() == 1:
        raise UserError("every episode ends at its first step; check the condition that terminates it")
    if np.ptp(probe.outcome) == 0 and not np.ptp(probe.milestones.astype(int), axis=0).any():
        warnings.append(
            f"every random episode has the outcome {probe.outcome[0]:.3g}, so the search has no signal at first; "
            "check the evaluator, or add a milestone that is easier to reach"
        )
    if not np.ptp(starts, axis=0).any():
        warnings.append("every episode starts alike, so held-out episodes may only repeat the others")
    return warnings
