"""The fixed evaluator, applied to a population's deterministic policies."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.population.design import Lane, Score
from farl_jax.population.layout import LaneData, Layout, Traced, lay_out
from farl_jax.population.mesh import by_device, fetch, place
from farl_jax.population.policy import Policy, features, scaled
from farl_jax.tasks.rollouts import Rollouts, Stream, numbered_keys, roll_out, stream_key
from farl_jax.tasks.task import LoadedTask


class Trial(NamedTuple):
    """Which episodes to score on. Every lane gets the same ones, so comparisons are paired.

    With `sampled`, policies explore as in training; that is for gathering evidence, never for a rank.
    """

    seed: int
    stream: Stream
    episodes: int
    recorded: int = 0
    sampled: bool = False


@functools.partial(jax.jit, static_argnums=(0, 5, 6, 7))
def _episodes(
    layout: Layout,
    lanes: LaneData,
    policy: Policy,
    alive: jax.Array,
    key: jax.Array,
    episodes: int,
    recorded: int,
    sampled: bool,
) -> Rollouts:
    space = layout.task.interface.actions

    def choose(learner: Any, actor: Any, inputs: jax.Array, key: jax.Array) -> jax.Array:
        return learner.act(actor, space, inputs, key) if sampled else learner.mode(actor, space, inputs)

    def run(lanes: LaneData, policy: Policy, alive: jax.Array) -> Rollouts:
        n = len(alive)

        def act(obs: jax.Array, keys: jax.Array) -> jax.Array:
            inputs = scaled(policy.moments, features(layout, lanes, obs.reshape(n, episodes, -1)))
            actions = jax.vmap(choose)(lanes.learner, policy.actor, inputs, keys[::episodes])
            return actions.reshape(n * episodes, *actions.shape[2:])

        kept = (np.arange(n)[:, None] * episodes + np.arange(recorded)[None]).ravel()
        return roll_out(layout.task, act, jnp.tile(numbered_keys(key, episodes), n), jnp.repeat(alive, episodes), kept)

    return by_device(layout.mesh, run, lanes, policy, alive)


def _arguments(layout: Layout, lanes: LaneData, policy: Policy, alive: np.ndarray, trial: Trial) -> tuple[Any, ...]:
    """Without what serves training alone, so that more populations share one compile."""
    layout = dataclasses.replace(layout.without_programs(), observers=layout.observers, replay_rows=0, updates=0)
    lanes = lanes._replace(weights=None, memory=None, novelty=None, relay=None)
    rows, recorded = place(layout.mesh, len(alive), (lanes, policy, alive)), min(trial.recorded, trial.episodes)
    return layout, *rows, stream_key(trial.seed, trial.stream), trial.episodes, recorded, trial.sampled


def compile_evaluation(layout: Layout, lanes: LaneData, shapes: Policy, trial: Trial) -> None:
    policy = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    _episodes.lower(*_arguments(layout, lanes, policy, lanes.real, trial)).compile()


def evaluate(
    layout: Layout, lanes: LaneData, policy: Policy, alive: np.ndarray, trial: Trial
) -> tuple[list[Score | None], Rollouts]:
    """Each lane's score, None unless it is `alive` and stays finite, and the recorded episodes of the rest."""
    n, recorded = len(alive), min(trial.recorded, trial.episodes)
    *rows, steps = fetch(layout.mesh, n, _episodes(*_arguments(layout, lanes, policy, alive, trial)))
    length, outcome, milestones, diverged = rows = [x.reshape(n, trial.episodes, *x.shape[1:]) for x in rows]
    sound = alive & ~diverged.any(axis=1)

    def score(i: int) -> Score:
        flags = dict(zip(layout.task.definition.milestones, milestones[i].T.tolist(), strict=True))
        return Score(outcome[i].tolist(), flags, int(length[i].sum()))

    kept: list[Any] = [x[sound, :recorded].reshape(sound.sum() * recorded, *x.shape[2:]) for x in rows]
    steps = jax.tree.map(lambda x: x[np.repeat(sound, recorded)], steps)
    return [score(i) if sound[i] else None for i in range(n)], Rollouts._make([*kept, steps])


def score_policies(
    task: LoadedTask, lanes: Sequence[Lane], policy: Policy, traced: Traced, trial: Trial
) -> tuple[list[Score | None], Rollouts]:
    """Score stored policies, a row a lane, on any engine."""
    lanes = [Lane(dataclasses.replace(design, relay=None), seed) for design, seed in lanes]
    layout, data = lay_out(task, lanes, 1, traced)
    layout = dataclasses.replace(layout, width=policy.moments.mean.shape[1])
    padded = jax.tree.map(lambda x: x[np.arange(len(data.real)) % len(lanes)], policy)
    scores, rollouts = evaluate(layout, data, padded, data.real, trial)
    return scores[: len(lanes)], rollouts
