"""MiniGrid's DoorKey in pure JAX, occlusion included: 5x5, unless `task` is given another size.

Cells are (x, y), with y pointing south.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

VIEW = 7
ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE = range(6)
UNSEEN, EMPTY, WALL, DOOR, KEY, GOAL = 0, 1, 2, 4, 5, 8
OPEN, CLOSED, LOCKED = 0, 1, 2
OBJECTS = {"unseen": UNSEEN, "empty": EMPTY, "wall": WALL, "door": DOOR, "key": KEY, "goal": GOAL}
COLOURS = {"none": 0, "green": 1, "yellow": 4, "grey": 5}
STATES = {"open_or_none": OPEN, "closed": CLOSED, "locked": LOCKED}
DIRECTIONS = {"east": 0, "south": 1, "west": 2, "north": 3}
HEADINGS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class State(NamedTuple):
    agent: jax.Array
    direction: jax.Array
    key: jax.Array
    has_key: jax.Array
    wall_x: jax.Array
    door_y: jax.Array
    door: jax.Array
    t: jax.Array


def horizon(size: int) -> int:
    return 10 * size**2


def reset(size: int, key: jax.Array) -> State:
    rows, columns = size - 2, jax.random.randint(jax.random.fold_in(key, 2), (), 1, size - 3)
    cells = rows * columns  # of the first room
    agent, gap, direction, door = jax.random.randint(key, (4,), 0, jnp.array([cells, cells - 1, 4, rows - 1]))
    return State(
        agent=1 + jnp.array(divmod(agent, rows)),
        direction=direction,
        key=1 + jnp.array(divmod((agent + 1 + gap) % cells, rows)),
        has_key=jnp.array(False),
        wall_x=1 + columns,
        door_y=1 + door,
        door=jnp.int32(LOCKED),
        t=jnp.int32(0),
    )


def objects_at(size: int, state: State, x: jax.Array, y: jax.Array) -> jax.Array:
    """The object code of each cell; all beyond the grid is wall."""
    wall = (x <= 0) | (y <= 0) | (x >= size - 1) | (y >= size - 1) | (x == state.wall_x)
    found = jnp.where(wall, WALL, EMPTY)
    found = jnp.where((x == state.wall_x) & (y == state.door_y), DOOR, found)
    found = jnp.where((x == size - 2) & (y == size - 2), GOAL, found)
    return jnp.where((x == state.key[0]) & (y == state.key[1]) & ~state.has_key, KEY, found)


def step(size: int, state: State, action: jax.Array, key: jax.Array) -> State:
    cell = state.agent + jnp.asarray(HEADINGS)[state.direction]
    ahead = objects_at(size, state, cell[0], cell[1])
    passable = (ahead == EMPTY) | (ahead == GOAL) | ((ahead == DOOR) & (state.door == OPEN))
    drops = (action == DROP) & state.has_key & (ahead == EMPTY)
    toggles = (action == TOGGLE) & (ahead == DOOR) & ((state.door != LOCKED) | state.has_key)
    return state._replace(
        agent=jnp.where((action == FORWARD) & passable, cell, state.agent),
        direction=(state.direction + (action == RIGHT) - (action == LEFT)) % 4,
        key=jnp.where(drops, cell, state.key),
        has_key=(state.has_key & ~drops) | ((action == PICKUP) & (ahead == KEY)),
        door=jnp.where(toggles, jnp.where(state.door == OPEN, CLOSED, OPEN), state.door),
        t=state.t + 1,
    )


def visible(clear: jax.Array) -> jax.Array:
    """MiniGrid's occlusion sweep over a [x, y] view, with each row as the bits of one integer.

    A seen, clear cell reveals its next neighbour in the sweep, the cell ahead and the diagonal between.
    """
    bits, whole = 1 << jnp.arange(VIEW)[:, None], (1 << VIEW) - 1

    def sweep(seen: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        for _ in range(VIEW - 1):
            seen |= ((seen & row) << 1) & whole
        rightward = seen & row & (whole >> 1)
        for _ in range(VIEW - 1):
            seen |= (seen & row) >> 1
        leftward = seen & row & (whole - 1)
        return rightward | (rightward << 1) | leftward | (leftward >> 1), seen

    _, rows = jax.lax.scan(sweep, jnp.int32(1 << VIEW // 2), jnp.sum(clear * bits, axis=0), reverse=True)
    return (rows[None] & bits) != 0


def encode(objects: jax.Array, door: jax.Array) -> jax.Array:
    """MiniGrid's three channels: object, colour and state."""
    colours = 5 * (objects == WALL) + 4 * ((objects == DOOR) | (objects == KEY)) + (objects == GOAL)
    return jnp.stack([objects, colours, jnp.where(objects == DOOR, door, 0)], axis=-1)


def observe_view(size: int, state: State) -> jax.Array:
    dx, dy = jnp.asarray(HEADINGS)[state.direction]
    right, ahead = jnp.arange(VIEW)[:, None] - VIEW // 2, VIEW - 1 - jnp.arange(VIEW)[None]
    objects = objects_at(
        size, state, state.agent[0] + ahead * dx - right * dy, state.agent[1] + ahead * dy + right * dx
    )
    clear = (objects != WALL) & ((objects != DOOR) | (state.door == OPEN))
    objects = jnp.where(visible(clear), objects, UNSEEN)
    objects = jnp.where((right == 0) & (ahead == 0), jnp.where(state.has_key, KEY, EMPTY), objects)
    # Looked up, since XLA divides by multiplying, and 0.1f * code is not always the float nearest code / 10.
    tenths, thirds = jnp.asarray(np.arange(10) / 10), jnp.asarray(np.arange(4) / 3)
    return jnp.append(tenths[encode(objects, state.door).ravel()], thirds[state.direction])


def observe_grid(size: int, state: State) -> jax.Array:
    """The paper names these values, 83 at 5x5, but not their order or scales: both are guesses."""
    cells = jnp.arange(size)
    grid = encode(objects_at(size, state, cells[:, None], cells[None]), state.door)
    carried = encode(jnp.where(state.has_key, KEY, UNSEEN), state.door)
    scales = jnp.array([10, 5, 2])
    pose, clock = jnp.append(state.agent / (size - 1), state.direction / 3), jnp.array([state.t / horizon(size), 1])
    return jnp.concatenate([(grid / scales[None, None]).ravel(), pose, carried / scales, clock])


def feedback(size: int, before: State, action: jax.Array, after: State) -> Feedback:
    success, door_open = jnp.all(after.agent == size - 2), after.door == OPEN
    return Feedback(
        native_reward=success * (1 - 0.9 * after.t / horizon(size)),
        terminated=success,
        score=success,
        milestones={"key": after.has_key, "door": door_open, "exit": success},
        info={"has_key": after.has_key, "door_open": door_open, "success": success},
    )


IMAGE = np.arange(VIEW * VIEW * 3).reshape(VIEW, VIEW, 3)
VIEW_FIELDS = (
    Field("objects", IMAGE[..., 0], "the view as [x, y]; the agent is at [3, 6] and faces y = 0", 10, OBJECTS),
    Field("colours", IMAGE[..., 1], "colour of each cell of the view", 10, COLOURS),
    Field("states", IMAGE[..., 2], "state of each cell of the view; 0 for all but shut doors", 10, STATES),
    Field("ahead", IMAGE[3, 5, 0], "the object in the cell that the agent faces", 10, OBJECTS),
    Field("ahead_state", IMAGE[3, 5, 2], "the state of that object", 10, STATES),
    Field("carried", IMAGE[3, 6, 0], "the object carried; empty if none", 10, OBJECTS),
    Field("direction", IMAGE.size, "the agent's heading", 3, DIRECTIONS),
)


def grid_fields(size: int) -> tuple[Field, ...]:
    grid = np.arange(size * size * 3).reshape(size, size, 3)
    return (
        Field("objects", grid[..., 0], "the whole grid as [x, y], without the agent", 10, OBJECTS),
        Field("colours", grid[..., 1], "colour of each cell", 5, COLOURS),
        Field("states", grid[..., 2], "state of each cell; 0 for all but shut doors", 2, STATES),
        Field("position", grid.size + np.arange(2), "the agent's cell (x, y), with y pointing south", size - 1),
        Field("direction", grid.size + 2, "the agent's heading", 3, DIRECTIONS),
        Field("carried", grid.size + 3, "the object carried", 10, {"nothing": UNSEEN, "key": KEY}),
        Field("elapsed", grid.size + 6, "share of the time limit used"),
    )


def task(access: str, size: int = 5) -> Task:
    available = access == "available"
    return Task(
        goal=(
            "In a small grid of two rooms, pick up the key, unlock the door with it and walk onto the goal. "
            "Pickup, drop and toggle act on the cell ahead. Reaching the goal ends the episode."
        ),
        outcome="success rate",
        horizon=horizon(size),
        fields=grid_fields(size) if available else VIEW_FIELDS,
        actions=Discrete(ACTIONS),
        dynamics=Functions(partial(reset, size), partial(step, size)),
        observe=partial(observe_grid if available else observe_view, size),
        feedback=partial(feedback, size),
        milestones={"key": "picked up the key", "door": "opened the door", "exit": "reached the goal"},
    )
