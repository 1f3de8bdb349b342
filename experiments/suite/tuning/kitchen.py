"""A cook on a 6x6 grid takes an onion through four stations, in order. Cells are (x, y)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

SIZE = 6
ACTIONS = ("north", "south", "east", "west", "use")
USE = 4
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0], [0, 0]])
HOLDING = {"nothing": 0, "onion": 1, "chopped_onion": 2, "soup": 3, "served": 4}
STATIONS = np.array([[0, 0], [5, 4], [0, 5], [5, 0], [5, 0]])  # where each thing held is needed


class State(NamedTuple):
    cell: jax.Array
    holding: jax.Array


def reset(key: jax.Array) -> State:
    return State(jax.random.randint(key, (2,), 1, SIZE - 1), jnp.int32(0))


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    works = (action == USE) & jnp.all(state.cell == jnp.asarray(STATIONS)[state.holding])
    return State(jnp.clip(state.cell + jnp.asarray(MOVES)[action], 0, SIZE - 1), state.holding + works)


def observe(state: State) -> jax.Array:
    return jnp.append(state.cell, state.holding).astype(jnp.float32)


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    served = after.holding == HOLDING["served"]
    return Feedback(
        native_reward=1.0 * served,
        terminated=served,
        score=served,
        milestones={
            "onion": after.holding >= 1,
            "chopped": after.holding >= 2,
            "cooked": after.holding >= 3,
            "served": served,
        },
    )


def task(access: str) -> Task:
    return Task(
        goal=(
            "Serve a soup. Take an onion from the crate at (0, 0), chop it on the board at (5, 4), cook it on the "
            "stove at (0, 5) and serve it at the hatch at (5, 0). Stand on a station and choose `use` to work there."
        ),
        outcome="success rate",
        horizon=70,
        fields=(
            Field("x", 0, "the cook's column, from 0 in the west to 5"),
            Field("y", 1, "the cook's row, from 0 in the south to 5"),
            Field("holding", 2, "what the cook holds", categories=HOLDING),
        ),
        actions=Discrete(ACTIONS),
        dynamics=Functions(reset, step),
        observe=observe,
        feedback=feedback,
        milestones={
            "onion": "took an onion",
            "chopped": "chopped it",
            "cooked": "cooked it",
            "served": "served the soup",
        },
    )
