"""Applies a set of programs to lanes. Which program a lane runs is data."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.programs.program import Program, call_observe, call_reward, starting_memory
from farl_jax.tasks.batching import is_serial
from farl_jax.tasks.episodes import Transition, select


def observe_lanes(programs: Sequence[Program | None], which: jax.Array, obs: jax.Array, width: int) -> jax.Array:
    """[lane, batch, raw size] -> [lane, batch, width], padded with zeros. `None` is the raw observation."""

    def branch(program: Program | None) -> Callable[[jax.Array], jax.Array]:
        return lambda obs: _pad(obs if program is None else call_observe(program, obs), width)

    return _dispatch([branch(program) for program in programs], which, obs)


def reward_lanes(
    programs: Sequence[Program], which: jax.Array, steps: Transition, memory: jax.Array, terms: int
) -> tuple[jax.Array, jax.Array]:
    """For inputs as [lane, batch], the terms, padded with zeros, and the memory that follows."""

    def branch(program: Program) -> Callable[[Any], Any]:
        def run(inputs: tuple[Transition, jax.Array]) -> tuple[jax.Array, jax.Array]:
            steps, memory = inputs
            values, later = call_reward(program, steps, memory[:, : len(starting_memory(program))])
            return _pad(values, terms), _pad(later, memory.shape[1])

        return run

    return _dispatch([branch(program) for program in programs], which, (steps, memory))


def _dispatch(branches: Sequence[Callable[[Any], Any]], which: jax.Array, inputs: Any) -> Any:
    if len(branches) > 1 and is_serial():
        return one_lane_at_a_time(branches, which, inputs)
    return all_then_select(branches, which, inputs)


def one_lane_at_a_time(branches: Sequence[Callable[[Any], Any]], which: jax.Array, inputs: Any) -> Any:
    """A real branch for each lane: serial, so its cost does not grow with the number of programs."""
    return jax.lax.map(lambda lane: jax.lax.switch(lane[0], branches, lane[1]), (which, inputs))


def all_then_select(branches: Sequence[Callable[[Any], Any]], which: jax.Array, inputs: Any) -> Any:
    """Every program on the whole flat batch: parallel, which suits an accelerator."""
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), inputs)
    chosen = None
    for i, branch in enumerate(branches):
        result = jax.tree.map(lambda x: x.reshape(len(which), -1, *x.shape[1:]), branch(flat))
        chosen = result if chosen is None else select(which == i, result, chosen)
    return chosen


def _pad(x: jax.Array, width: int) -> jax.Array:
    return jnp.pad(x, ((0, 0), (0, width - x.shape[1])))
