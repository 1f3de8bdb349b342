"""Three rooms in a row, with two doors, a locked chest, a table and things to carry.

Cells are (x, y), with y pointing south. A demonstration is staged in one room; a composite task leads from room to
room.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.skills import Atomic, Benchmark, Composite
from farl_jax.tasks import Discrete, Field, Functions

ROOM, HEIGHT = 4, 6
WIDTH, WALLS = 3 * ROOM + 2, np.array([ROOM, 2 * ROOM + 1])
ACTIONS = ("north", "south", "west", "east", "take", "drop", "open", "wait")
NORTH, SOUTH, WEST, EAST, TAKE, DROP, OPEN, WAIT = range(8)
MOVES = np.array([[0, -1], [0, 1], [-1, 0], [1, 0], *[[0, 0]] * 4])
THINGS = ("key", "ball", "book", "table", "chest", "red_door", "blue_door")
PORTABLE, OPENABLE = THINGS[:3], THINGS[4:]
HOMES = np.array([1, 0, 2, 1, 1])  # the room of each thing but the doors, when a composite task begins
CELLS = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), axis=-1).reshape(-1, 2)


class State(NamedTuple):
    agent: jax.Array
    things: jax.Array
    carried: jax.Array
    opened: jax.Array


def scene(key: jax.Array, rooms: Any) -> State:
    """The agent is in the middle room, with empty hands, and all is shut."""
    x, y = jax.random.randint(key, (2, 8), 0, jnp.array([[ROOM], [HEIGHT]]))
    x = jnp.concatenate([x[:6] + (ROOM + 1) * jnp.append(1, rooms), WALLS])
    cells = jnp.stack([x, y], axis=1)
    return State(cells[0], cells[1:], jnp.zeros(3, bool), jnp.zeros(3, bool))


def blocked(state: State, cell: jax.Array) -> jax.Array:
    outside = jnp.any((cell < 0) | (cell >= jnp.array([WIDTH, HEIGHT])))
    return outside | jnp.any((cell[0] == WALLS) & ~((cell[1] == state.things[5:, 1]) & state.opened[1:]))


def step(state: State, action: jax.Array, key: jax.Array) -> State:
    ahead = state.agent + jnp.asarray(MOVES)[action]
    agent = jnp.where(blocked(state, ahead), state.agent, ahead)
    away = jnp.abs(state.things - state.agent[None]).sum(axis=1)
    here = away[:3] == 0
    taken = (action == TAKE) & ~state.carried.any() & here & (jnp.cumsum(here) == 1)
    carried = (state.carried | taken) & (action != DROP)
    within_reach = jnp.append((away[4] == 0) & state.carried[0], away[5:] == 1)
    things = state.things.at[:3].set(jnp.where(carried[:, None], agent[None], state.things[:3]))
    return State(agent, things, carried, state.opened | ((action == OPEN) & within_reach))


def observe(state: State) -> jax.Array:
    walls = jax.vmap(partial(blocked, state))(state.agent[None] + MOVES[:4])
    offsets = (state.things - state.agent[None]).ravel()
    return jnp.concatenate([state.agent, offsets, state.carried, state.opened, walls]).astype(jnp.float32)


FIELDS = (
    Field("agent", range(2), "the agent's cell (x, y), with x pointing east and y south"),
    *(
        Field(name, [2 + 2 * i, 3 + 2 * i], f"the cell of the {name}, less the agent's")
        for i, name in enumerate(THINGS)
    ),
    *(Field(f"{name}_carried", 16 + i, f"1 while the agent carries the {name}") for i, name in enumerate(PORTABLE)),
    *(Field(f"{name}_open", 19 + i, f"1 once the {name} is open") for i, name in enumerate(OPENABLE)),
    Field("blocked", range(22, 26), "1 where the next cell is barred, to the north, south, west and east"),
)


def single_stage(target: str, then: int, carried: str | None, key: jax.Array) -> State:
    """A scene with the agent in the room of `target`. What has no bearing is open or shut by chance."""
    scene_key, rooms_key, agent_key, open_key = jax.random.split(key, 4)
    state = scene(scene_key, jax.random.randint(rooms_key, (5,), 0, 3))
    goal = state.things[THINGS.index(target)]
    walled_off = jnp.any((WALLS[None] - CELLS[:, :1]) * (WALLS - goal[0])[None] < 0, axis=1)
    allowed = ~walled_off & jnp.any(goal[None] != CELLS, axis=1) & ~np.isin(CELLS[:, 0], WALLS)
    agent = jnp.asarray(CELLS)[jax.random.categorical(agent_key, jnp.log(allowed))]
    held, is_target = np.array(THINGS) == carried, np.array(OPENABLE) == target
    by_chance = jax.random.bernoulli(open_key, shape=(3,))
    opened = by_chance if then == WAIT else jnp.where(is_target, then == DROP, by_chance)
    return State(agent, jnp.where(held[:, None], agent[None], state.things), jnp.array(held[:3]), opened)


def walk(offset: jax.Array, then: Any) -> jax.Array:
    """A step towards `offset` along its longer side, or the action `then` once there."""
    (east, south), level = offset, jnp.abs(offset[0]) > jnp.abs(offset[1])
    return jnp.select([level & (east < 0), level, south < 0, south > 0], [WEST, EAST, NORTH, SOUTH], then)


def atomic(instruction: str, solved: Any, target: str, then: int, carried: str | None = None) -> Atomic:
    def demonstrate(obs: Any) -> tuple[jax.Array, jax.Array]:
        offset = getattr(obs, target)
        if target.endswith("door"):  # it is opened from the cell beside it
            offset = offset.at[0].add(-jnp.sign(offset[0]))
        return jnp.where(solved(obs), WAIT, walk(offset, then)), solved(obs)

    return Atomic(instruction, partial(single_stage, target, then, carried), demonstrate, solved)


def is_at(thing: str, obs: Any) -> jax.Array:
    return jnp.all(getattr(obs, thing) == 0)


def is_set(flag: str, obs: Any) -> jax.Array:
    return getattr(obs, flag) == 1


def lies(thing: str, place: str, obs: Any) -> jax.Array:
    there = jnp.all(getattr(obs, thing) == getattr(obs, place)) & ~is_set(f"{thing}_carried", obs)
    return there & is_set("chest_open", obs) if place == "chest" else there


ATOMICS = (
    *(atomic(f"go to the {name}", partial(is_at, name), name, WAIT) for name in THINGS[:5]),
    *(atomic(f"pick up the {name}", partial(is_set, f"{name}_carried"), name, TAKE) for name in PORTABLE),
    atomic("open the chest", partial(is_set, "chest_open"), "chest", OPEN, "key"),
    atomic("open the red door", partial(is_set, "red_door_open"), "red_door", OPEN),
    atomic("open the blue door", partial(is_set, "blue_door_open"), "blue_door", OPEN),
    *(
        atomic(f"put the {name} {where} the {place}", partial(lies, name, place), place, DROP, name)
        for name in PORTABLE
        for where, place in (("on", "table"), ("in", "chest"))
    ),
)
UNLOCK, RED, BLUE = ("pick up the key", "open the chest"), "open the red door", "open the blue door"
COMPOSITES = (
    Composite("Open the red door, go to the ball and pick it up.", (RED, "go to the ball", "pick up the ball")),
    Composite(
        "Open the blue door, pick up the book and put it on the table.",
        (BLUE, "pick up the book", "put the book on the table"),
    ),
    Composite(
        "Pick up the key and open the chest, then put the key on the table.", (*UNLOCK, "put the key on the table")
    ),
    Composite(
        "Open the red door, pick up the ball and put it on the table, then go to the key.",
        (RED, "pick up the ball", "put the ball on the table", "go to the key"),
    ),
    Composite(
        "Open the blue door, go to the book and pick it up, then go to the chest.",
        (BLUE, "go to the book", "pick up the book", "go to the chest"),
    ),
    Composite(
        "Open the red door, pick up the ball, go to the table, and open the blue door.",
        (RED, "pick up the ball", "go to the table", BLUE),
    ),
    Composite(
        "Pick up the key, open the chest and put the key in it; then open the red door and go to the ball.",
        (*UNLOCK, "put the key in the chest", RED, "go to the ball"),
    ),
    Composite(
        "Pick up the key, open the chest, put the key on the table, open the blue door, pick up the book "
        "and put it in the chest.",
        (*UNLOCK, "put the key on the table", BLUE, "pick up the book", "put the book in the chest"),
    ),
    Composite(
        "Open the blue door, go to the book, then go to the table.", (BLUE, "go to the book", "go to the table"), False
    ),
    Composite(
        "Open the red door, go to the ball, pick it up and go to the chest.",
        (RED, "go to the ball", "pick up the ball", "go to the chest"),
        False,
    ),
    Composite(
        "Open the red door, then open the blue door; pick up the book and put it on the table, then go to the ball.",
        (RED, BLUE, "pick up the book", "put the book on the table", "go to the ball"),
        False,
    ),
    Composite(
        "Pick up the key, open the chest, put the key on the table, open the red door, pick up the ball "
        "and put it in the chest.",
        (*UNLOCK, "put the key on the table", RED, "pick up the ball", "put the ball in the chest"),
        False,
    ),
)


def benchmark() -> Benchmark:
    return Benchmark(
        scene=(
            "Three rooms in a row on a grid. The agent, a key, a table and a locked chest are in the middle room. "
            "A ball lies behind the red door and a book behind the blue one; both doors are shut. The agent carries "
            "one thing at a time. It takes, drops and opens the chest in its own cell, and opens a door from the cell "
            "beside it. Only an agent that carries the key can open the chest."
        ),
        fields=FIELDS,
        actions=Discrete(ACTIONS),
        dynamics=Functions(partial(scene, rooms=HOMES), step),
        observe=observe,
        stage_steps=30,
        families={
            "go to": "walk until the agent stands on a thing",
            "pick up": "walk to a thing and take it",
            "open": "walk to something shut and open it",
            "put": "carry a thing to a place and drop it there",
        },
        atomics=ATOMICS,
        composites=COMPOSITES,
    )
