"""A benchmark small enough for the default tests: a lane with a flag, a post and a bell.

Demonstrations only ever walk right, and in the composite tasks the post is on the left.
"""

from functools import partial

import jax
import jax.numpy as jnp

from farl_jax.skills import Atomic, Benchmark, Composite
from farl_jax.tasks import Discrete, Field, Functions

LEFT, RIGHT, RING, WAIT = range(4)
FLAG, POST, BELL = "walk to the flag", "go to the post", "ring the bell"


def reset(behind, key):
    """The offsets of the flag and the post, and whether the bell has rung."""
    flag, post = jax.random.randint(key, (2,), 1, 4)
    return jnp.array([flag, post if behind is None else flag - post - behind, 0], jnp.float32)


def step(state, action, key):
    move = (action == RIGHT) * 1.0 - (action == LEFT)
    return jnp.append(state[:2] - move, jnp.maximum(state[2], action == RING))


def atomic(instruction, solved, act):
    def demonstrate(obs):
        return jnp.where(solved(obs), WAIT, act), solved(obs)

    def start(key):
        return reset(None, key).at[:2].add(jax.random.randint(jax.random.fold_in(key, 1), (2,), -6, 1) * others)

    others = jnp.array([instruction != FLAG, instruction != POST])
    return Atomic(instruction, start, demonstrate, solved)


def benchmark(behind=0, stage_steps=12):
    return Benchmark(
        scene="A lane with a flag, a post and a bell.",
        fields=(Field("flag", 0, "distance"), Field("post", 1, "distance"), Field("bell", 2, "1 once rung")),
        actions=Discrete(("left", "right", "ring", "wait")),
        dynamics=Functions(partial(reset, behind), step),
        observe=lambda state: jnp.append(jnp.abs(state), state[1] < 0),
        stage_steps=stage_steps,
        families={"walk": "to a flag", "go": "to a post", "ring": "make a sound"},
        atomics=(
            atomic(FLAG, lambda obs: obs.flag == 0, RIGHT),
            atomic(POST, lambda obs: obs.post == 0, RIGHT),
            atomic(BELL, lambda obs: obs.bell == 1, RING),
        ),
        composites=(
            Composite("Walk to the flag, go to the post and ring the bell.", (FLAG, POST, BELL)),
            Composite("Walk to the flag, then go to the post.", (FLAG, POST), seen=False),
        ),
    )
