"""A point robot starts inside a U-shaped wall that opens away from its charger."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Box, Feedback, Field, Functions, Task

SPEED = 0.25  # m per step along each axis, which is less than a wall's thickness
ROOM = 5.0
# Each wall is (left, bottom, right, top).
WALLS = np.array([[-2.3, 1.0, 2.3, 1.3], [-2.3, -2.0, -2.0, 1.3], [2.0, -2.0, 2.3, 1.3]])


class State(NamedTuple):
    robot: jax.Array
    charger: jax.Array


def reset(key: jax.Array) -> State:
    x, y, charger_x = jax.random.uniform(key, (3,), minval=-1.0, maxval=1.0)
    return State(jnp.array([x, 0.5 * y]), jnp.array([charger_x, 2.5]))


def blocked(point: jax.Array) -> jax.Array:
    inside = (point[None] > WALLS[:, :2]) & (point[None] < WALLS[:, 2:])
    return inside.all(axis=1).any() | (jnp.abs(point) > ROOM).any()


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    robot = state.robot
    for axis in range(2):  # One axis at a time, so that the robot slides along walls.
        moved = robot.at[axis].add(SPEED * action[axis])
        robot = jnp.where(blocked(moved), robot, moved)
    return state._replace(robot=robot)


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    distance = jnp.linalg.norm(after.robot - after.charger)
    return Feedback(native_reward=-distance, terminated=distance < 0.5, score=distance < 0.5)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Drive to within 0.5 m of the charger. The robot starts inside a U-shaped wall, whose back runs along "
            "y = 1 and whose sides run along x = -2 and x = 2 down to y = -2. The walls are 0.3 m thick."
        ),
        outcome="success rate",
        horizon=120,
        fields=(
            Field("robot", [0, 1], "the robot's position (x, y) in metres, within a room from -5 to 5"),
            Field("charger", [2, 3], "the charger's position (x, y) in metres"),
        ),
        actions=Box(("velocity_x", "velocity_y")),
        dynamics=Functions(reset, step),
        observe=lambda state: jnp.concatenate(state),
        feedback=feedback,
    )
