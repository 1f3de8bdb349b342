"""The stages that `step.py` adds when a program has a past, an action transform or an end to training episodes."""

from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.population.lane_data import ProgramData, Schedule
from farl_jax.population.metrics import Fault, mark_nonfinite
from farl_jax.population.simulation import StepResult, by_lane
from farl_jax.population.stages import stage
from farl_jax.programs.dispatch import ProgramSet, ending_lanes, transform_lanes
from farl_jax.programs.past import PastArrays, first_past, next_past
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, RUN_ONCE_LEVEL
from farl_jax.tasks.episodes import select
from farl_jax.tasks.interface import Interface


@stage(level=RUN_ONCE_LEVEL)
def start_past(interface: Interface, envs: int, rows: int, obs: jax.Array) -> PastArrays:
    """Return the past [lanes, envs, ...] of episodes that start with the observations [lanes * envs, size]."""
    return first_past(interface.actions, by_lane(len(obs) // envs, obs), rows)


@stage(0, level=LIGHT_WORK_LEVEL)
def extend_past(past: PastArrays, obs: jax.Array, actions: jax.Array) -> PastArrays:
    """Return the past after the policies have answered the observations [lanes * envs, size] with `actions`."""
    return next_past(past, by_lane(len(actions), obs), actions)


@stage(level=LIGHT_WORK_LEVEL)
def transform(
    interface: Interface, observers: ProgramSet, observer: jax.Array, actions: jax.Array, obs: jax.Array, past: Any
) -> jax.Array:
    """Turn the policies' outputs [lanes, envs, ...] into the actions that their designs take, on the same scale."""
    return transform_lanes(observers, observer, actions, by_lane(len(actions), obs[:, : interface.visible]), past)


@stage(level=LIGHT_WORK_LEVEL)
def blame_transforms(faults: jax.Array, running: jax.Array, outputs: jax.Array, actions: jax.Array) -> jax.Array:
    """Give a fault to each running lane whose transform made a non-finite action from finite outputs."""
    marked = mark_nonfinite(faults, Fault.NONFINITE_OBSERVATION_PROGRAM, actions)
    return jnp.where(running & jnp.isfinite(outputs).reshape(len(faults), -1).all(axis=1), marked, faults)


@stage(level=LIGHT_WORK_LEVEL)
def take_source_actions(attempt: jax.Array, actions: jax.Array, source_actions: jax.Array) -> jax.Array:
    """Return `actions`, replaced by `source_actions` wherever a relay's source policy is in control."""
    return select(attempt == 0, actions, source_actions)


@stage(level=LIGHT_WORK_LEVEL)
def end_episodes(
    rewards: ProgramSet,
    programs: ProgramData,
    schedule: Schedule,
    step_number: jax.Array,
    memory: jax.Array,
    step_result: StepResult,
    active: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Run the rewards' `end_episode` on a step, and return the flat masks of the ended and the terminated episodes."""
    steps = by_lane(len(memory), step_result.transition)
    ends = active & ending_lanes(rewards, programs.reward, steps, memory, schedule.progress(step_number)).ravel()
    return step_result.ended | ends, step_result.transition.terminated | ends
