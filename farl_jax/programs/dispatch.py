"""Applies a different program to each lane, so that each program runs only on the lanes that use it.

The population engine calls this inside its compiled step.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.past import PastArrays
from farl_jax.programs.program import (
    Hooks,
    Program,
    call_end_episode,
    call_observe,
    call_observe_critic,
    call_reward,
    call_transform,
    hooks_of,
    starting_memory,
)
from farl_jax.tasks.episodes import Transition


class ProgramSet(NamedTuple):
    """The programs of a population, from which each lane chooses one by index.

    A lane whose index is past the last program is padding, and its result is undefined.

    Attributes:
        programs: The programs. Among observation programs, None stands for the raw observation.
        counts: The largest number of lanes that may use each program. Each program then runs once, on a batch of that
            many lanes. If `counts` is None, the lanes run one after another, and each branches to its own program.
    """

    programs: tuple[Any, ...]
    counts: tuple[int, ...] | None = None

    @property
    def hooks(self) -> list[Hooks]:
        """The optional parts of each program."""
        return list(map(hooks_of, self.programs))


def observe_lanes(
    program_set: ProgramSet,
    program_index: jax.Array,
    obs: jax.Array,
    width: int,
    past: PastArrays | None = None,
    whole_obs: jax.Array | None = None,
) -> jax.Array:
    """Map raw observations [lane, batch, visible size] to features [lane, batch, width], padded with zeros.

    `program_index` has shape [lane], and selects each lane's observation program. If `whole_obs` is given, with the
    reward-only fields, the features of any `observe_critic` follow those of `observe`.
    """

    def branch(program: Program | None) -> Callable[[Any], jax.Array]:
        def run(inputs: tuple[jax.Array, PastArrays | None, jax.Array | None]) -> jax.Array:
            obs, past, whole_obs = inputs
            features = obs if program is None else call_observe(program, obs, past)
            if program and whole_obs is not None and hooks_of(program).observe_critic:
                features = jnp.concatenate([features, call_observe_critic(program, whole_obs, past)], axis=1)
            return _pad(features, width)

        return run

    return dispatch(list(map(branch, program_set.programs)), program_set.counts, program_index, (obs, past, whole_obs))


def transform_lanes(
    program_set: ProgramSet, program_index: jax.Array, actions: jax.Array, obs: jax.Array, past: PastArrays | None
) -> jax.Array:
    """Apply each lane's `transform_action`, if it has one, to its policy's outputs of shape [lane, batch, ...]."""
    if not any(hooks.transform_action for hooks in program_set.hooks):
        return actions
    branches = [lambda inputs, program=program: call_transform(program, *inputs) for program in program_set.programs]
    return dispatch(branches, program_set.counts, program_index, (actions, obs, past))


def reward_lanes(
    program_set: ProgramSet,
    program_index: jax.Array,
    steps: Transition,
    memory: jax.Array,
    term_count: int,
    progress: Any = 1.0,
) -> tuple[jax.Array, jax.Array]:
    """Apply each lane's reward program to its transitions, whose leading axes are [lane, batch].

    `program_index` and `progress` have shape [lane], and `memory` is the packed episode memory [lane, batch, words].
    The results are the reward terms [lane, batch, term_count] and the next episode memory, both padded with zeros.
    """

    def run(*inputs: Any) -> tuple[jax.Array, jax.Array]:
        values, next_memory = call_reward(*inputs)
        return _pad(values, term_count), _pad(next_memory, memory.shape[2])

    return _on_steps(run, program_set, program_index, steps, memory, progress)


def ending_lanes(
    program_set: ProgramSet, program_index: jax.Array, steps: Transition, memory: jax.Array, progress: Any
) -> jax.Array:
    """Return a mask [lane, batch] of the steps at which `end_episode` holds. The arguments are `reward_lanes`'."""
    return _on_steps(call_end_episode, program_set, program_index, steps, memory, progress)


def _on_steps(
    call: Callable[..., Any], program_set: ProgramSet, program_index: Any, steps: Transition, memory: Any, progress: Any
) -> Any:
    """Return `call(program, transitions, memory, progress)` for each lane's reward program."""

    def branch(program: Program) -> Callable[[Any], Any]:
        return lambda inputs: call(program, inputs[0], inputs[1][:, : len(starting_memory(program))], inputs[2])

    is_read = any(hooks.reads_progress for hooks in program_set.hooks)
    shares = jnp.broadcast_to(jnp.reshape(progress, (-1, 1)), memory.shape[:2]) if is_read else None
    return dispatch(list(map(branch, program_set.programs)), program_set.counts, program_index, (steps, memory, shares))


def dispatch(
    branches: Sequence[Callable[[Any], Any]], counts: Sequence[int] | None, branch_index: Any, inputs: Any
) -> Any:
    """Apply `branches[branch_index[i]]` to the inputs of each lane i. Inputs and results have axes [lane, batch, ...].

    `ProgramSet` explains `counts`.
    """
    if len(branches) == 1:
        return _on_lanes(branches[0], inputs)
    if counts is None:
        return jax.lax.map(lambda lane: jax.lax.switch(lane[0], branches, lane[1]), (branch_index, inputs))
    # Sort the lanes into one segment of slots per program. The segments' lengths are static, but the assignment of
    # lanes to slots is traced. A lane's `rank` is the number of earlier lanes that use the same program.
    starts, lanes = np.cumsum([0, *counts]), jnp.arange(len(branch_index))
    rank = jnp.sum((branch_index[:, None] == branch_index[None]) & (lanes[:, None] > lanes[None]), axis=1)
    slots = jnp.asarray(starts)[branch_index] + rank
    lane_in_slot = jnp.zeros(starts[-1], int).at[slots].set(lanes, mode="drop")
    ordered = jax.tree.map(lambda x: x[lane_in_slot], inputs)
    results = [
        _on_lanes(branch, jax.tree.map(lambda x, segment=slice(first, last): x[segment], ordered))
        for branch, first, last in zip(branches, starts, starts[1:], strict=False)
    ]
    return jax.tree.map(lambda *segments: jnp.concatenate(segments).at[slots].get(mode="clip"), *results)


def _on_lanes(branch: Callable[[Any], Any], inputs: Any) -> Any:
    """Call `branch` on inputs [lane, batch, ...]. The two axes are merged, as an exported program takes only one."""
    lanes, batch = jax.tree.leaves(inputs)[0].shape[:2]
    results = branch(jax.tree.map(lambda x: x.reshape(lanes * batch, *x.shape[2:]), inputs))
    return jax.tree.map(lambda x: x.reshape(lanes, batch, *x.shape[1:]), results)


def _pad(x: jax.Array, width: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (0, width - x.shape[1])))
