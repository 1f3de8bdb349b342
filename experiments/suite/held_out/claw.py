"""An arcade claw, seen from the side, lifts a block from the floor and leaves it on a shelf."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

ACTIONS = ("left", "right", "up", "down", "close", "open")
CLOSE, OPEN = 4, 5
MOVES = 0.05 * np.array([[-1, 0], [1, 0], [0, 1], [0, -1], [0, 0], [0, 0]])
REACH = 0.06
SHELF_HEIGHT, SHELF_HALF_WIDTH = 0.4, 0.08


class State(NamedTuple):
    claw: jax.Array
    block: jax.Array
    shelf_x: jax.Array
    closed: jax.Array
    holding: jax.Array


def reset(key: jax.Array) -> State:
    claw_x, block_x, shelf_x = jax.random.uniform(key, (3,))
    no = jnp.array(False)
    return State(jnp.array([claw_x, 0.5]), jnp.array([0.05 + 0.3 * block_x, 0.0]), 0.7 + 0.2 * shelf_x, no, no)


def over_shelf(state: State) -> jax.Array:
    return (jnp.abs(state.block[0] - state.shelf_x) < SHELF_HALF_WIDTH) & (state.block[1] > SHELF_HEIGHT - 0.01)


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    claw = jnp.clip(state.claw + jnp.asarray(MOVES)[action], 0.0, jnp.array([1.0, 0.7]))
    closed = (state.closed | (action == CLOSE)) & (action != OPEN)
    grips = (action == CLOSE) & ~state.closed & (jnp.linalg.norm(claw - state.block) < REACH)
    holding = closed & (state.holding | grips)
    fallen = state.block.at[1].set(jnp.maximum(state.block[1] - 0.1, SHELF_HEIGHT * over_shelf(state)))
    return State(claw, jnp.where(holding, claw, fallen), state.shelf_x, closed, holding)


def observe(state: State) -> jax.Array:
    return jnp.array([*state.claw, *state.block, state.shelf_x, state.closed, state.holding], jnp.float32)


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    shelved = over_shelf(after) & ~after.holding
    return Feedback(
        native_reward=1.0 * shelved,
        terminated=False,
        score=shelved,
        milestones={"grasp": after.holding, "lift": after.block[1] > SHELF_HEIGHT - 0.01, "shelve": shelved},
    )


def task(access: str) -> Task:
    return Task(
        goal="Pick up the block, carry it above the shelf and let go, so that it lies on the shelf at the end.",
        outcome="share of episodes that end with the block released on the shelf",
        horizon=100,
        fields=(
            Field("claw_x", 0, "horizontal position of the claw, from 0 to 1"),
            Field("claw_z", 1, "height of the claw, from 0 to 0.7"),
            Field("block_x", 2, "horizontal position of the block"),
            Field("block_z", 3, "height of the block; 0 on the floor"),
            Field("shelf_x", 4, "horizontal position of the shelf's middle; it is 0.16 wide, at a height of 0.4"),
            Field(
                "jaws",
                5,
                "state of the jaws, which grip a block within 0.06 as they close",
                categories={"open": 0, "closed": 1},
            ),
            Field("holding", 6, "1 while the claw holds the block, else 0"),
        ),
        actions=Discrete(ACTIONS),
        dynamics=Functions(reset, step),
        observe=observe,
        feedback=feedback,
        milestones={"grasp": "gripped the block", "lift": "raised it to the shelf's height", "shelve": "left it there"},
        total="last",
    )
