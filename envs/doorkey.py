"""MiniGrid-DoorKey-5x5-v0 in pure JAX, occlusion included. Cells are (x, y), with y pointing south."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

SIZE, VIEW, HORIZON = 5, 7, 250
WALL_X = 2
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
    door_y: jax.Array
    door: jax.Array
    t: jax.Array


def reset(key: jax.Array) -> State:
    agent, gap, direction, door = jax.random.randint(key, (4,), 0, jnp.array([3, 2, 4, 2]))
    return State(
        agent=jnp.array([1, 1 + agent]),
        direction=direction,
        key=jnp.array([1, 1 + (agent + 1 + gap) % 3]),
        has_key=jnp.array(False),
        door_y=1 + door,
        door=jnp.int32(LOCKED),
        t=jnp.int32(0),
    )


def objects_at(state: State, x: jax.Array, y: jax.Array) -> jax.Array:
    """The object code of each cell; all beyond the grid is wall."""
    wall = (x <= 0) | (y <= 0) | (x >= SIZE - 1) | (y >= SIZE - 1) | (x == WALL_X)
    found = jnp.where(wall, WALL, EMPTY)
    found = jnp.where((x == WALL_X) & (y == state.door_y), DOOR, found)
    found = jnp.where((x == SIZE - 2) & (y == SIZE - 2), GOAL, found)
    return jnp.where((x == state.key[0]) & (y == state.key[1]) & ~state.has_key, KEY, found)


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    cell = state.agent + jnp.asarray(HEADINGS)[state.direction]
    ahead = objects_at(state, cell[0], cell[1])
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


def observe_view(state: State) -> jax.Array:
    dx, dy = jnp.asarray(HEADINGS)[state.direction]
    right, ahead = jnp.arange(VIEW)[:, None] - VIEW // 2, VIEW - 1 - jnp.arange(VIEW)[None]
    objects = objects_at(state, state.agent[0] + ahead * dx - right * dy, state.agent[1] + ahead * dy + right * dx)
    clear = (objects != WALL) & ((objects != DOOR) | (state.door == OPEN))
    objects = jnp.where(visible(clear), objects, UNSEEN)
    objects = jnp.where((right == 0) & (ahead == 0), jnp.where(state.has_key, KEY, EMPTY), objects)
    # Looked up, since XLA divides by multiplying, and 0.1f * code is not always the float nearest code / 10.
    tenths, thirds = jnp.asarray(np.arange(10) / 10), jnp.asarray(np.arange(4) / 3)
    return jnp.append(tenths[encode(objects, state.door).ravel()], thirds[state.direction])


def observe_grid(state: State) -> jax.Array:
    """The paper names these 83 values, but not their order or scales: both are guesses."""
    cells = jnp.arange(SIZE)
    grid = encode(objects_at(state, cells[:, None], cells[None]), state.door)
    carried = encode(jnp.where(state.has_key, KEY, UNSEEN), state.door)
    scales = jnp.array([10, 5, 2])
    pose, clock = jnp.append(state.agent / (SIZE - 1), state.direction / 3), jnp.array([state.t / HORIZON, 1])
    return jnp.concatenate([(grid / scales[None, None]).ravel(), pose, carried / scales, clock])


def feedback(before: State, action: jax.Array, after: State) -> Feedback:
    success, door_open = jnp.all(after.agent == SIZE - 2), after.door == OPEN
    return Feedback(
        native_reward=success * (1 - 0.9 * after.t / HORIZON),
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
GRID = np.arange(SIZE * SIZE * 3).reshape(SIZE, SIZE, 3)
GRID_FIELDS = (
    Field("objects", GRID[..., 0], "the whole grid as [x, y], without the agent", 10, OBJECTS),
    Field("colours", GRID[..., 1], "colour of each cell", 5, COLOURS),
    Field("states", GRID[..., 2], "state of each cell; 0 for all but shut doors", 2, STATES),
    Field("position", range(75, 77), "the agent's cell (x, y), with y pointing south", SIZE - 1),
    Field("direction", 77, "the agent's heading", 3, DIRECTIONS),
    Field("carried", 78, "the object carried", 10, {"nothing": UNSEEN, "key": KEY}),
    Field("elapsed", 81, "share of the time limit used"),
)


def task(access: str) -> Task:
    available = access == "available"
    return Task(
        goal=(
            "In a small grid of two rooms, pick up the key, unlock the door with it and walk onto the goal. "
            "Pickup, drop and toggle act on the cell ahead. Reaching the goal ends the episode."
        ),
        outcome="success rate",
        horizon=HORIZON,
        fields=GRID_FIELDS if available else VIEW_FIELDS,
        actions=Discrete(ACTIONS),
        dynamics=Functions(reset, step),
        observe=observe_grid if available else observe_view,
        feedback=feedback,
        milestones={"key": "picked up the key", "door": "opened the door", "exit": "reached the goal"},
    )
