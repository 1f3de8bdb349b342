"""A generator must run in phase with the power grid. Both phases are counted up without wrapping."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

DT = 0.1  # s
TORQUE = 2.0  # rad/s^2 at full throttle
TOLERANCE = 0.25  # rad


class State(NamedTuple):
    phases: jax.Array  # of the generator and of the grid
    frequencies: jax.Array


def reset(key: jax.Array) -> State:
    phase_key, frequency_key = jax.random.split(key)
    return State(
        phases=jax.random.uniform(phase_key, (2,), maxval=200.0),
        frequencies=jax.random.uniform(frequency_key, (2,), minval=9.0, maxval=11.0),
    )


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    change = jnp.array([DT * TORQUE * action[0], 0.02 * jax.random.normal(key)])
    frequencies = jnp.clip(state.frequencies + change, 6.0, 14.0)
    return State(state.phases + DT * frequencies, frequencies)


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    in_phase = jnp.cos(after.phases[0] - after.phases[1]) > jnp.cos(TOLERANCE)
    return Feedback(native_reward=1.0 * in_phase, terminated=False, score=in_phase)


def task(access: str) -> Task:
    return Task(
        goal="Bring the generator into phase with the grid, and keep it there. Whole turns do not matter.",
        outcome="share of the time at which the two are within 0.25 rad of being in phase",
        horizon=120,
        fields=(
            Field("generator_phase", 0, "angle through which the generator has turned, rad, not wrapped"),
            Field("grid_phase", 1, "phase of the grid's voltage, rad, not wrapped"),
            Field("generator_frequency", 2, "the generator's angular velocity, rad/s"),
            Field("grid_frequency", 3, "the grid's angular frequency, rad/s, which drifts slowly"),
        ),
        actions=Box(("throttle",)),
        dynamics=Functions(reset, step),
        observe=lambda state: jnp.concatenate(state),
        feedback=feedback,
        total="mean",
    )
