"""Applies a set of programs to lanes, so that each program runs on its own lanes only."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.program import Program, call_observe, call_reward, starting_memory
from farl_jax.tasks.episodes import Transition


class ProgramSet(NamedTuple):
    """Programs that lanes choose by index. An observation program of `None` is the raw observation.

    Without `counts`, the lanes run one after another, each through a branch to its program. With them, each program
    runs once, on a batch of at most that many lanes. A lane whose index is past the last program is padding, and
    its result is undefined.
    """

    programs: tuple[Any, ...]
    counts: tuple[int, ...] | None = None


def observe_lanes(program_set: ProgramSet, which: jax.Array, obs: jax.Array, width: int) -> jax.Array:
    """Map observations [lane, batch, raw size] to features [lane, batch, width], padded with zeros."""

    def branch(program: Program | None) -> Callable[[jax.Array], jax.Array]:
        return lambda obs: _pad(obs if program is None else call_observe(program, obs), width)

    return dispatch(list(map(branch, program_set.programs)), program_set.counts, which, obs)


def reward_lanes(
    program_set: ProgramSet, which: jax.Array, steps: Transition, memory: jax.Array, terms: int
) -> tuple[jax.Array, jax.Array]:
    """For inputs with axes [lane, batch], return the terms, padded with zeros, and the memory that follows."""

    def branch(program: Program) -> Callable[[Any], Any]:
        def run(inputs: tuple[Transition, jax.Array]) -> tuple[jax.Array, jax.Array]:
            steps, memory = inputs
            values, later = call_reward(program, steps, memory[:, : len(starting_memory(program))])
            return _pad(values, terms), _pad(later, memory.shape[1])

        return run

    return dispatch(list(map(branch, program_set.programs)), program_set.counts, which, (steps, memory))


def dispatch(branches: Sequence[Callable[[Any], Any]], counts: Sequence[int] | None, which: Any, inputs: Any) -> Any:
    """Apply to each lane's batch of `inputs` the branch that `which` names. `counts` is as in `ProgramSet`."""
    if len(branches) == 1:
        return _on_lanes(branches[0], inputs)
    if counts is None:
        return jax.lax.map(lambda lane: jax.lax.switch(lane[0], branches, lane[1]), (which, inputs))
    # Sort the lanes into one run of places for each program. The runs' lengths are static, and who fills them is data.
    starts, lanes = np.cumsum([0, *counts]), jnp.arange(len(which))
    rank = jnp.sum((which[:, None] == which[None]) & (lanes[:, None] > lanes[None]), axis=1)
    places = jnp.asarray(starts)[which] + rank
    order = jnp.zeros(starts[-1], int).at[places].set(lanes, mode="drop")
    ordered = jax.tree.map(lambda x: x[order], inputs)
    results = [
        _on_lanes(branch, jax.tree.map(lambda x, run=slice(first, last): x[run], ordered))
        for branch, first, last in zip(branches, starts, starts[1:], strict=False)
    ]
    return jax.tree.map(lambda *runs: jnp.concatenate(runs).at[places].get(mode="clip"), *results)


def _on_lanes(branch: Callable[[Any], Any], inputs: Any) -> Any:
    """An exported program takes one batch axis, so the lanes' batches are joined for the call."""
    lanes, batch = jax.tree.leaves(inputs)[0].shape[:2]
    results = branch(jax.tree.map(lambda x: x.reshape(lanes * batch, *x.shape[2:]), inputs))
    return jax.tree.map(lambda x: x.reshape(lanes, batch, *x.shape[1:]), results)


def _pad(x: jax.Array, width: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (0, width - x.shape[1])))
