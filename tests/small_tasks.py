"""Small tasks whose best policies are known, for hooks and limits."""

import jax
import jax.numpy as jnp

from farl_jax.tasks import Box, Discrete, Evaluator, Feedback, Field, Functions, Metric, Task
from farl_jax.tasks.evaluator import with_evaluator


def recall():
    """A sign is shown at the first step only, and the second action must name it. Without a past, that is chance."""

    def feedback(before, action, after):
        right = jnp.float32((before[1] == 1) & (action == (before[0] > 0)))
        return Feedback(right, jnp.bool_(False), right)

    return Task(
        goal="Name the sign.",
        outcome="share named",
        horizon=2,
        fields=(Field("sign", 0, "the sign, at first"),),
        actions=Discrete(("minus", "plus")),
        dynamics=Functions(
            lambda key: (jax.random.rademacher(key, (), float), jnp.int32(0)), lambda s, *_: (s[0], s[1] + 1)
        ),
        observe=lambda state: (state[0] * (state[1] == 0))[None],
        feedback=feedback,
    )


def lottery():
    """One step. The right action earns 1, on top of a large prize that only a reward-only field foretells."""

    def feedback(before, action, after):
        right = 1 - (action[0] - 0.5 * before[0]) ** 2
        return Feedback(right + 30 * before[1], jnp.bool_(True), right)

    return Task(
        goal="Answer half the cue.",
        outcome="merit",
        horizon=1,
        fields=(Field("cue", 0, "the cue"), Field("prize", 1, "the prize", reward_only=True)),
        actions=Box(("answer",)),
        dynamics=Functions(lambda key: jax.random.uniform(key, (2,), minval=-1), lambda state, *_: state),
        observe=lambda state: state,
        feedback=feedback,
    )


def throttle(limit=None):
    """The outcome is the speed, which follows the action, and heat is its square. A `limit` bounds the heat."""
    task = Task(
        goal="Go fast.",
        outcome="",
        horizon=8,
        fields=(Field("speed", 0, "m/s"), Field("heat", 1, "the motor's heat", reward_only=True)),
        actions=Box(("throttle",)),
        dynamics=Functions(
            lambda key: 0.1 * jax.random.uniform(key), lambda speed, action, _: (speed + (1 + action[0]) / 2) / 2
        ),
        observe=lambda speed: jnp.array([speed, speed**2]),
        feedback=lambda before, action, after: Feedback(after, jnp.bool_(False), after),
    )
    metrics = {
        "heat": Metric("mean heat", lambda step: step.next_obs.heat, at_most=limit),
        "top": Metric("top speed", lambda step: step.next_obs.speed, "max"),
    }
    return with_evaluator(task, Evaluator("mean speed", lambda step: step.next_obs.speed, "mean", metrics=metrics))
