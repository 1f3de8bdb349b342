"""A task whose values are known. Each episode is one of four kinds, shown one-hot; its reward is the native one.

ONCE      pays 1 and terminates                             V = 1
FOREVER   pays 1 a step, and is only ever truncated         V = 1 / (1 - gamma)
DELAYED   pays nothing, and leads to ONCE                   V = gamma
CHOICE    pays 1 for the best action, and terminates        best: index 2, or 0.5
"""

from pathlib import Path

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Discrete, Feedback, Field, Functions, Task

ONCE, FOREVER, DELAYED, CHOICE = range(4)


def make(discrete):
    def feedback(before, action, after):
        merit = action == 2 if discrete else 1 - 4 * (action[0] - 0.5) ** 2
        reward = jnp.where(before == CHOICE, merit, before != DELAYED).astype(jnp.float32)
        return Feedback(reward, (before == ONCE) | (before == CHOICE), reward * (before == CHOICE))

    return Task(
        goal="Choose well.",
        outcome="merit",
        horizon=3,
        fields=(Field("kind", range(4), "one-hot kind of episode"),),
        actions=Discrete(("a", "b", "c")) if discrete else Box(("a",)),
        dynamics=Functions(
            lambda key: jax.random.randint(key, (), 0, 4), lambda kind, *_: jnp.where(kind == DELAYED, ONCE, kind)
        ),
        observe=lambda kind: jax.nn.one_hot(kind, 4),
        feedback=feedback,
    )


def task_file(folder, discrete):
    """It stands alone, since another process cannot import the tests."""
    path = Path(folder) / f"probe_{'discrete' if discrete else 'box'}.py"
    path.write_text(f"{Path(__file__).read_text()}\n\ndef task(access):\n    return make({discrete})\n")
    return path
