"""Keeps each lane's best training episodes, so that a rare success in training becomes evidence for the proposer.

A lane has a pool of slots that each hold one episode. Its watched environments write their steps into slots of their
own. When one of them ends a good episode, it trades slots with the worst kept episode, so no episode is ever copied.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.population.simulation import StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.rollouts import Rollouts, recording_limit
from farl_jax.tasks.task import LoadedTask

KEPT = 4  # The number of episodes that a lane keeps.
WATCHED = 8  # The most environments of a lane whose episodes are considered.


class Kept(NamedTuple):
    """The episodes that a lane keeps, oldest first. A `length` of 0 marks a place that is still empty."""

    slot: Any
    length: Any
    outcome: Any
    milestones: Any


class BestEpisodes(NamedTuple):
    """The state of every lane's pool. Each array has a first axis of lanes, which the shapes here leave out.

    Attributes:
        obs: The raw observations in each slot, of shape [slots, steps + 1, size].
        action: The actions in each slot, of shape [slots, steps, ...].
        slot: The slot into which each watched environment writes.
        written: How many steps of its current episode each has written. An episode that began before the lane kept any
            has more steps than that, and is never kept.
        kept: The best episodes so far.
    """

    obs: Any
    action: Any
    slot: Any
    written: Any
    kept: Kept


def pool_bytes(task: LoadedTask, envs: int) -> int:
    """Return the bytes that one lane's pool takes."""
    step_bytes = 4 * (task.interface.size + task.interface.actions.zero().size)
    return (min(envs, WATCHED) + KEPT) * (recording_limit(task) + 1) * step_bytes


def empty_pools(task: LoadedTask, lanes: int, envs: int) -> BestEpisodes:
    watched, steps, action = min(envs, WATCHED), recording_limit(task), task.interface.actions.zero()
    slots = jnp.tile(jnp.arange(watched + KEPT), (lanes, 1))
    milestones = jnp.zeros((lanes, KEPT, len(task.definition.milestones)), bool)
    return BestEpisodes(
        obs=jnp.zeros((*slots.shape, steps + 1, task.interface.size)),
        action=jnp.zeros((*slots.shape, steps, *action.shape), action.dtype),
        slot=slots[:, :watched],
        written=jnp.zeros((lanes, watched), jnp.int32),
        kept=Kept(slots[:, watched:], jnp.zeros((lanes, KEPT), jnp.int32), jnp.zeros((lanes, KEPT)), milestones),
    )


@stage(0, level=LIGHT_WORK_LEVEL)
def keep_best(pools: BestEpisodes, step_result: StepResult, active: jax.Array) -> BestEpisodes:
    """Write a step into the pools, and keep an episode that it ends if that is as good as the worst kept one.

    An episode's quality is its outcome plus its number of milestones. Of equal episodes, the latest are kept.
    """
    lanes, watched = pools.slot.shape
    return jax.vmap(_keep_in_lane)(
        pools, *jax.tree.map(lambda x: x[:, :watched], by_lane(lanes, (step_result, active)))
    )


def _keep_in_lane(pool: BestEpisodes, step_result: StepResult, active: jax.Array) -> BestEpisodes:
    step, ended, outcome, milestones = step_result
    t = jnp.where(active, step.t, pool.obs.shape[1])  # A write beyond the end of a slot is dropped.
    both_obs = jnp.stack([step.obs, step.next_obs], axis=1)
    obs = pool.obs.at[pool.slot[:, None], jnp.stack([t, t + 1], axis=1)].set(both_obs, mode="drop")
    action = pool.action.at[pool.slot, t].set(step.action, mode="drop")
    written = pool.written + active

    def quality(episodes: Kept, present: jax.Array) -> jax.Array:
        return jnp.where(present, episodes.outcome + episodes.milestones.sum(axis=1), -jnp.inf)

    finished, kept = Kept(pool.slot, written, outcome, milestones), pool.kept
    new = quality(finished, ended & active & (written == step.t + 1) & jnp.isfinite(outcome))
    old = quality(kept, kept.length > 0)
    best, worst = new.argmax(), old.argmin()
    trades = (new[best] > -jnp.inf) & (new[best] >= old[worst])
    # The worst episode leaves the list, and the new one joins at its end.
    order = jnp.arange(KEPT) + (trades & (jnp.arange(KEPT) >= worst))
    return BestEpisodes(
        obs=obs,
        action=action,
        slot=jnp.where(trades & (jnp.arange(len(new)) == best), kept.slot[worst], pool.slot),
        written=jnp.where(ended & active, 0, written),
        kept=jax.tree.map(lambda old, new: jnp.concatenate([old, new[best][None]])[order], kept, finished),
    )


def kept_rollouts(pools: BestEpisodes, row: int) -> Rollouts | None:
    """Return the episodes that the lane in `row` has kept, or None if it has finished none. `pools` is on the host."""
    kept = jax.tree.map(lambda x: x[row][pools.kept.length[row] > 0], pools.kept)
    if not len(kept.slot):
        return None
    obs, action = pools.obs[row, kept.slot], pools.action[row, kept.slot]
    t = np.broadcast_to(np.arange(action.shape[1]), action.shape[:2])
    steps = Transition(obs[:, :-1], action, obs[:, 1:], t, None, None, {})
    return Rollouts(kept.length, kept.outcome, kept.milestones, np.zeros(len(obs), bool), steps)


def extent(rollouts: Rollouts) -> float:
    """Return how far episodes range: the mean over coordinates of the logarithm of their range within an episode.

    A difference between two extents does not depend on the coordinates' units, unless a range is below 0.001.
    """
    ranges = [np.ptp(obs[valid], axis=0) for obs, valid in zip(rollouts.steps.next_obs, rollouts.valid, strict=True)]
    return float(np.log(np.mean(ranges, axis=0) + 1e-3).mean())
