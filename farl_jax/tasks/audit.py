"""What only running a task can show: that it is finite, repeats, follows its actions and can be judged."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.interface import Box
from farl_jax.tasks.rollouts import Rollouts, roll_out
from farl_jax.tasks.task import LoadedTask

_STARTS = 2
_EARLY = 10  # steps, before rounding on an accelerator can grow


@functools.partial(jax.jit, static_argnums=0)
def _variants(task: LoadedTask) -> Rollouts:
    """From each of a few starts, one random episode, and then the same with each action altered in turn."""
    space = task.interface.actions
    count = 1 + (space.size if isinstance(space, Box) else 1)
    keys, variant = jnp.repeat(jax.random.split(jax.random.key(0), _STARTS), count), np.tile(np.arange(count), _STARTS)

    def act(obs: jax.Array, keys: jax.Array) -> jax.Array:
        actions = jax.vmap(space.sample)(keys)
        if isinstance(space, Box):
            return jnp.where(variant[:, None] == 1 + np.arange(space.size)[None], -actions, actions)
        return (actions + variant) % space.size

    return roll_out(task, act, keys, jnp.ones(len(keys), bool), np.arange(len(keys)))


def audit(task: LoadedTask, probe: Rollouts) -> list[str]:
    """Raises a `UserError` for what no search could work with, and returns warnings."""
    for name, values in {"native reward": probe.steps.native_reward, **probe.steps.info}.items():
        if not np.isfinite(values[probe.valid]).all():
            raise UserError(f"the task's {name} is not finite under random actions; guard roots, logs and divisions")
    first, second = (jax.device_get(_variants(task)) for _ in range(2))
    seen = [np.where(each.valid[..., None], each.steps.next_obs, 0) for each in (first, second)]
    if not np.allclose(seen[0][:, :_EARLY], seen[1][:, :_EARLY], rtol=1e-3, atol=1e-4):
        raise UserError("the same seed and actions give two different episodes; draw all randomness from the seed")

    traces = np.concatenate([seen[0].reshape(len(first.length), -1), first.outcome[:, None]], axis=1)
    traces = traces.reshape(_STARTS, -1, traces.shape[1])
    moves = (traces[:, 1:] != traces[:, :1]).any(axis=(0, 2))
    if not moves.any():
        raise UserError("no action changes the observation or the outcome; check the actuators, or `step`")
    warnings = [f"the action {task.interface.actions.names[i]} changes nothing" for i in np.flatnonzero(~moves)]
    return warnings + _evaluator_warnings(task, probe)


def _evaluator_warnings(task: LoadedTask, probe: Rollouts) -> list[str]:
    warnings, starts = [], probe.steps.obs[:, 0]
    if task.definition.horizon > 1 and probe.length.max() == 1:
        raise UserError("every episode ends at its first step; check the condition that terminates it")
    if np.ptp(probe.outcome) == 0 and not np.ptp(probe.milestones.astype(int), axis=0).any():
        warnings.append(
            f"every random episode has the outcome {probe.outcome[0]:.3g}, so the search starts with nothing to go by; "
            "check the evaluator, or add a milestone that is easier to reach"
        )
    if not np.ptp(starts, axis=0).any():
        warnings.append("every episode starts alike, so held-out episodes may only repeat the others")
    return warnings
