"""`rooms` for a vision-language-action model: the agent sees a picture, and is told its task in free words.

The picture shows the grid from above, at 5x5 pixels a cell. The agent also senses where it is and what it carries.
"""

import dataclasses
import itertools
import runpy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.bundled import bundled
from farl_jax.skills import Atomic, Benchmark

ROOMS = runpy.run_path(str(bundled("envs") / "composite" / "rooms.py"))
CELLS, HEIGHT, WIDTH = ROOMS["CELLS"], ROOMS["HEIGHT"], ROOMS["WIDTH"]
TILE, FLOOR = 5, (0.1, 0.1, 0.1)
# Each sprite's colour and its rows of pixels. A later sprite covers an earlier one, but never all of it.
SPRITES = {
    "wall": ((0.4, 0.4, 0.4), "##... #.... #.... ..... ....."),
    "red_door": ((0.9, 0.1, 0.1), "##### ..... ..... ..... #####"),
    "red_door_shut": ((0.6, 0.1, 0.1), "..... ##### ###.# ##### ....."),
    "blue_door": ((0.1, 0.3, 1.0), "##### ..... ..... ..... #####"),
    "blue_door_shut": ((0.1, 0.2, 0.7), "..... ##### ###.# ##### ....."),
    "agent": ((1.0, 1.0, 1.0), "..#.. .###. ##### .###. ..#.."),
    "table": ((0.6, 0.35, 0.1), "..... ..... ..... ##### #...#"),
    "chest": ((1.0, 0.5, 0.0), "..... ..... .###. .###. .###."),
    "chest_shut": ((0.5, 0.2, 0.0), "..... .###. ..... ..... ....."),
    "book": ((0.8, 0.2, 0.9), "##... #.... #.... ..... ....."),
    "ball": ((0.1, 0.9, 0.2), "...## ...## ..... ..... ....."),
    "key": ((1.0, 0.9, 0.0), "..#.. ..#.. ..##. ..#.. ....."),
}


def all_tiles() -> np.ndarray:
    """The picture of a cell for every set of sprites. Bit i of the index says whether the set has sprite i."""
    tiles = np.full((1, TILE, TILE, 3), FLOOR)
    for colour, rows in SPRITES.values():
        covered = np.array([list(row) for row in rows.split()]) == "#"
        tiles = np.concatenate([tiles, np.where(covered[..., None], colour, tiles)])
    return tiles.astype(np.float32)


TILES = all_tiles()


def render(obs: Any) -> jax.Array:
    at = {"agent": obs.agent} | {name: obs.agent + getattr(obs, name) for name in ROOMS["THINGS"]}
    shown = {name: (CELLS[:, 0] == x) & (CELLS[:, 1] == y) for name, (x, y) in at.items()}
    shown |= {f"{name}_shut": shown[name] & (getattr(obs, f"{name}_open") == 0) for name in ROOMS["OPENABLE"]}
    shown["wall"] = np.isin(CELLS[:, 0], ROOMS["WALLS"]) & ~shown["red_door"] & ~shown["blue_door"]
    tiles = jnp.asarray(TILES)[sum(shown[name] * 2**i for i, name in enumerate(SPRITES))]
    return tiles.reshape(HEIGHT, WIDTH, TILE, TILE, 3).swapaxes(1, 2).reshape(HEIGHT * TILE, WIDTH * TILE, 3)


NAMES = {
    "key": ("key", "yellow key"),
    "ball": ("ball", "green ball"),
    "book": ("book", "purple book"),
    "table": ("table", "desk"),
    "chest": ("chest", "box"),
    "red door": ("red door", "red gate"),
    "blue door": ("blue door", "blue gate"),
}
# The sentences of pretraining and practice, by the first word of the task's instruction.
SENTENCES = {
    "go": (
        "go to the {}",
        "walk to the {}",
        "move to the {}",
        "head for the {}",
        "run over to the {}",
        "please step up to the {}",
        "find the {} and stand there",
        "get yourself to the {}",
        "can you navigate to the {}?",
        "your destination is the {}",
        "reach the {}",
        "visit the {}",
        "now come to where the {} is",
        "I want you to proceed towards the {}",
    ),
    "pick": (
        "pick up the {}",
        "take the {}",
        "lift the {}",
        "pick the {} up",
        "please collect the {}",
        "find the {} and hold it",
        "get hold of the {}",
        "can you carry the {}?",
        "you should be holding the {}",
        "seize the {}",
        "gather up the {}",
        "retrieve the {}",
        "now take the {} in your hand",
        "I want you to raise the {} off the floor",
    ),
    "open": (
        "open the {}",
        "open up the {}",
        "pull the {} open",
        "swing the {} open",
        "please unlatch the {}",
        "find the {} and open it",
        "get the {} open",
        "can you unseal the {}?",
        "the {} should be open",
        "unbolt the {}",
        "pry open the {}",
        "unfasten the {}",
        "now throw the {} wide open",
        "I want you to leave the {} ajar",
    ),
    "put": (
        "put the {} {} the {}",
        "drop the {} {} the {}",
        "set the {} down {} the {}",
        "please lay the {} {} the {}",
        "carry the {} over and put it {} the {}",
        "get the {} {} the {}",
        "can you store the {} {} the {}?",
        "the {} belongs {} the {}",
        "now release the {} {} the {}",
        "I want you to leave the {} {} the {}",
    ),
}
# The sentences on which the policy is scored. Each has a verb that none of those above has.
HELD_OUT_SENTENCES = {
    "go": ("travel to the {}", "approach the {}", "make your way to the {}", "could you wander over to the {}?"),
    "pick": ("grab the {}", "grasp the {}", "scoop the {} up", "could you snatch up the {}?"),
    "open": ("unlock the {}", "push the {} open", "crack open the {}", "could you force the {} open?"),
    "put": ("place the {} {} the {}", "deposit the {} {} the {}", "could you stow the {} {} the {}?"),
}


def worded(atomic: Atomic) -> Atomic:
    """The task with its wordings: every sentence for its verb, with every name for its things."""
    verb, *things = atomic.instruction.split(" the ")
    blanks: list[tuple[str, ...]] = [NAMES[things[-1]]]
    if verb == "put":
        thing, preposition = things[0].split()
        blanks = [NAMES[thing], (preposition,), *blanks]
    wordings, held_out = (
        tuple(sentence.format(*names) for sentence in table[verb.split()[0]] for names in itertools.product(*blanks))
        for table in (SENTENCES, HELD_OUT_SENTENCES)
    )
    return dataclasses.replace(atomic, wordings=wordings, held_out_wordings=held_out)


def benchmark() -> Benchmark:
    rooms: Benchmark = ROOMS["benchmark"]()
    return dataclasses.replace(
        rooms,
        atomics=tuple(map(worded, rooms.atomics)),
        render=render,
        proprioception=("agent", "key_carried", "ball_carried", "book_carried"),
    )
