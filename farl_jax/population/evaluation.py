"""The fixed evaluator, applied to trained policies.

Episodes run on the worlds of a training population's shape, so the physics is not compiled again for them. A lane
with more episodes than environments takes several rows.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.random import key_data, wrap_key_data

from farl_jax.population import acting, learning
from farl_jax.population.data import Population, lay_out
from farl_jax.population.design import Lane, Score
from farl_jax.population.layout import EngineSettings, Traced
from farl_jax.population.mesh import fetch, place
from farl_jax.population.policy import Policy
from farl_jax.population.simulation import Command, Simulation, worlds_to_begin
from farl_jax.population.stages import apart, stage
from farl_jax.tasks.batching import LIGHT, ONCE
from farl_jax.tasks.episodes import Transition, Worlds, diverged
from farl_jax.tasks.rollouts import Rollouts, Stream, step_keys, stream_key
from farl_jax.tasks.task import LoadedTask

_MOST_ROUNDS = 2  # of episodes, one after another; more would take longer than compiling a larger batch


class Trial(NamedTuple):
    """Which episodes to score on. Every lane gets the same ones, so comparisons are paired.

    With `sampled`, policies explore as in training; that is for gathering evidence, never for a rank.
    """

    seed: int
    stream: Stream
    episodes: int
    recorded: int = 0
    sampled: bool = False


def score_policies(
    task: LoadedTask,
    lanes: Sequence[Lane],
    policies: Sequence[Policy],
    traced: Traced,
    trial: Trial,
    settings: EngineSettings,
) -> list[tuple[Score, Rollouts] | None]:
    """Return each lane's score and recorded episodes, or None if an episode turned non-finite.

    The lanes must have the same number of environments, and their policies the same padded width.
    """
    envs = lanes[0].design.learner.envs
    capacity = settings.capacity.get(envs, 0)
    if len(lanes) * math.ceil(trial.episodes / envs) > _MOST_ROUNDS * capacity:
        envs, capacity, settings = trial.episodes, len(lanes), dataclasses.replace(settings, capacity={})
    lanes = [Lane(dataclasses.replace(d, relay=None).with_settings({"envs": envs}), seed) for d, seed in lanes]
    numbers = np.arange(math.ceil(trial.episodes / envs) * envs).reshape(-1, envs)
    rows, episodes = [(i, own) for i in range(len(lanes)) for own in numbers], list[Rollouts]()
    for first in range(0, len(rows), capacity):
        indices, own = zip(*rows[first : first + capacity], strict=True)
        population = lay_out(
            task, [lanes[i] for i in indices], 1, traced, {}, dataclasses.replace(settings, fusion="none")
        )
        episodes += _run_episodes(population, [policies[i] for i in indices], np.concatenate(own), trial)
    each = trial.episodes
    return [_scored(task, episodes[first : first + each], trial.recorded) for first in range(0, len(episodes), each)]


def _scored(task: LoadedTask, episodes: list[Rollouts], recorded: int) -> tuple[Score, Rollouts] | None:
    totals = jax.tree.map(lambda *x: np.stack(x), *(episode._replace(steps=None) for episode in episodes))  # type: ignore[arg-type]
    if totals.diverged.any():
        return None
    flags = dict(zip(task.definition.milestones, totals.milestones.T.tolist(), strict=True))
    kept, longest = jax.tree.map(lambda x: x[:recorded], totals), totals.length[:recorded].max(initial=0)

    def stack(*steps: np.ndarray) -> np.ndarray:
        return np.stack([np.pad(x, [(0, longest - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in steps])

    steps = jax.tree.map(stack, *(episode.steps for episode in episodes[:recorded])) if recorded else None
    return Score(totals.outcome.tolist(), flags, int(totals.length.sum())), kept._replace(steps=steps)


def _run_episodes(population: Population, policies: list[Policy], numbers: np.ndarray, trial: Trial) -> list[Rollouts]:
    """Run the trial's episode `numbers[i]` in world i. Returns those that the trial has, each without a batch axis."""
    (layout, data, members), interface = population, population.layout.task.interface
    mesh, bind, worlds_in_all = layout.mesh, apart(layout.mesh), layout.rows * layout.envs
    numbers = np.pad(numbers, (0, worlds_in_all - len(numbers)), constant_values=trial.episodes)
    used, recorded = numbers < trial.episodes, numbers < min(trial.recorded, trial.episodes)

    def group_policy(rows: dict[int, int], size: int) -> Policy:
        own = {j: policies[row] for row, j in rows.items()}
        return jax.tree.map(lambda *x: np.stack(x), *(own.get(j, policies[min(rows)]) for j in range(size)))

    groups = [
        place(mesh, len(group.row), (group, group_policy(rows, len(group.row))))
        for group, rows in zip(data.groups, members, strict=True)
    ]
    zero, seeds = np.asarray(interface.actions.zero()), np.full(worlds_in_all, trial.seed, np.uint32)
    given = seeds, np.full(worlds_in_all, int(trial.stream)), numbers, worlds_to_begin(layout.task, used)
    *draws, needed = place(mesh, layout.rows, given)
    actions = np.zeros((layout.rows, layout.envs, *zero.shape), zero.dtype)
    after_warmup, state = np.full(layout.rows, 2**31 // layout.envs - 1), (used, np.zeros_like(used))
    observer, actions, after_warmup, state, ended = place(
        mesh, layout.rows, (data.programs.observer, actions, after_warmup, state, np.zeros_like(used))
    )
    simulation, keys = Simulation.of(layout, bind), bind(episode_keys)(*draws)
    observe = bind(acting.observe, interface, len(policies[0].moments.mean), layout.observers)
    choose, follow = learning.act if trial.sampled else learning.act_greedily, bind(follow_episodes)
    acts = [bind(choose, interface, layout.block(group.lanes)) for group in layout.groups]
    worlds, steps = simulation.begin(keys, needed), list[Transition]()
    while True:
        state, command, policy_keys = follow(state, keys, worlds._replace(physics=None), ended, actions)  # type: ignore[arg-type]
        if not (running := fetch(mesh, layout.rows, command.active)).any():
            break
        features = observe(observer, worlds.obs)
        for act, (group, policy) in zip(acts, groups, strict=True):
            actions = act(group, policy, features, actions, *(after_warmup, policy_keys) * trial.sampled)
        worlds, (transition, ended, *_) = simulation.simulate(worlds, command, actions)
        if running[recorded].any():
            steps.append(jax.tree.map(lambda x: x[recorded], fetch(mesh, layout.rows, transition)))
    totals = fetch(mesh, layout.rows, Rollouts(worlds.t, worlds.outcome, worlds.milestones, state[1], None))  # type: ignore[arg-type]
    episodes = {i: jax.tree.map(lambda x, i=i: x[i], totals) for i in np.flatnonzero(used)}
    by_episode = jax.tree.map(lambda *x: np.stack(x, axis=1), *steps) if steps else None
    for row, i in enumerate(np.flatnonzero(recorded)):
        own = jax.tree.map(lambda x, place=(row, slice(totals.length[i])): x[place], by_episode)
        episodes[i] = episodes[i]._replace(steps=own)
    return list(episodes.values())


@stage(level=ONCE)
def episode_keys(seeds: jax.Array, streams: jax.Array, numbers: jax.Array) -> jax.Array:
    return key_data(jax.vmap(jax.random.fold_in)(jax.vmap(stream_key)(seeds, streams), numbers))


@stage(level=LIGHT)
def follow_episodes(
    state: tuple[jax.Array, jax.Array], keys: jax.Array, worlds: Worlds, ended: jax.Array, actions: jax.Array
) -> tuple[tuple[jax.Array, jax.Array], Command, jax.Array]:
    """Update which episodes are running and which have failed. Return that, the next command and each lane's key."""
    running, failed = state
    failed |= running & (diverged(worlds) | ~jnp.isfinite(actions).reshape(len(running), -1).all(axis=1))
    running &= ~ended & ~failed
    now = key_data(step_keys(wrap_key_data(keys), worlds.t.max()))
    return (running, failed), Command(running, now[:, 1], jnp.zeros_like(worlds.t)), now[:: actions.shape[1], 0]
