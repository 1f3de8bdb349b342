"""The jitted training loop in which adapters practise their bottlenecks with PPO.

Each adapter is one lane, and all lanes step in one physics batch. `adaptation.adapt` calls `practise`.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from farl_jax.learners.actor_critic import ActorCriticState
from farl_jax.learners.distributions import sample_action
from farl_jax.learners.experience import Experience
from farl_jax.population.acting import env_keys
from farl_jax.population.mesh import map_over_devices, mesh_for, to_devices, to_host
from farl_jax.population.training import even_stops
from farl_jax.programs.program import Program, call_predicate, call_reward, starting_memory
from farl_jax.skills.bottlenecks import PracticeTask, Shaping, task_probabilities
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import concatenate_trees, rows_of
from farl_jax.skills.learner import AdapterPPO, Labels
from farl_jax.skills.policy import HOLD_STEPS, Adapter, FrozenBackbone, update_streak
from farl_jax.tasks.batching import on_cpu
from farl_jax.tasks.dynamics import Physics
from farl_jax.tasks.episodes import EnvState, Transition, diverged, env_state_from, select, step_envs
from farl_jax.tasks.task import LoadedTask

_REHEARSAL_FRAMES = 8192  # Each lane rehearses this many frames, evenly spaced over its demonstrations.
_CHUNK = 4  # Control returns to Python after this many iterations, so that Ctrl-C is noticed.


class Lane(NamedTuple):
    """One adapter to train, with its data.

    Attributes:
        adapter: The adapter from which training starts.
        tasks: The bottlenecks that it practises.
        frames: The demonstrations of all atomic tasks that use the adapter, for rehearsal.
        key: The source of all the lane's randomness, so that its result does not depend on other lanes.
    """

    adapter: Adapter
    tasks: Sequence[PracticeTask]
    frames: Frames
    key: jax.Array


class Checkpoint(NamedTuple):
    """The state of practice at one of the points at which the adapters are validated.

    Attributes:
        steps: The number of environment steps per lane so far.
        adapters: Each lane's adapter.
        episodes: The number of episodes that have ended so far, of shape [atomic tasks].
        succeeded: The number of those that earned the success reward, of shape [atomic tasks].
    """

    steps: int
    adapters: list[Adapter]
    episodes: np.ndarray
    succeeded: np.ndarray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Layout:
    """What all lanes share. The static fields are compiled into the step.

    `predicates` and `shapings` pair each program with the index of its atomic task.
    """

    frozen: FrozenBackbone
    learner: AdapterPPO
    env: LoadedTask = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})
    predicates: tuple[tuple[int, Program], ...] = field(metadata={"static": True})
    shapings: tuple[tuple[int, Shaping], ...] = field(metadata={"static": True})


class _Pool(NamedTuple):
    """The data from which lanes sample. Every array has a leading lane axis once the lanes' pools are stacked.

    Attributes:
        key_data: The raw data of the lane's random key.
        states: The start states, of shape [lanes, states, ...].
        atomic: The atomic task of each start state, of shape [lanes, states].
        chance: The cumulative probability with which the start states are drawn, of shape [lanes, states].
        frames: The demonstration frames to rehearse.
    """

    key_data: Any
    states: Physics
    atomic: Any
    chance: Any
    frames: Frames


class _Episodes(NamedTuple):
    """The episodes in progress. Every array has a leading axis of size lanes * envs.

    Attributes:
        env_state: The state of each environment.
        atomic: The atomic task that each environment is practising.
        streak: The number of steps in a row for which its predicate has held.
        memories: The episode memory of each shaping reward program.
    """

    env_state: EnvState
    atomic: jax.Array
    streak: jax.Array
    memories: list[jax.Array]


class _TrainingState(NamedTuple):
    episodes: _Episodes
    state: ActorCriticState
    counts: jax.Array  # The numbers of ended and of successful episodes, of shape [lanes, atomic tasks, 2].


def practise(
    env: LoadedTask, frozen: FrozenBackbone, learner: AdapterPPO, lanes: Sequence[Lane], steps: int, checkpoints: int
) -> Iterator[Checkpoint]:
    """Train each lane's adapter for `steps` environment steps, and yield up to `checkpoints` evenly spaced results.

    The steps are rounded up to whole iterations. An iteration is one rollout and one PPO update.
    """
    mesh, tasks = mesh_for(env, len(lanes)), sorted((t for lane in lanes for t in lane.tasks), key=lambda t: t.atomic)
    shapings = tuple((task.atomic, task.shaping) for task in tasks if task.shaping)
    layout = _Layout(frozen, learner, env, mesh, tuple((task.atomic, task.predicate) for task in tasks), shapings)
    # Copies of the first lane fill the devices that would otherwise be idle. Their results are discarded.
    padded = [*lanes, *[lanes[0]] * (-len(lanes) % mesh.size)]
    capacity = 2 ** max(sum(task.counts[0] for task in lane.tasks) for lane in lanes).bit_length()
    rows = [(_build_pool(lane, capacity), lane.adapter) for lane in padded]
    pool, adapters = to_devices(mesh, len(padded), jax.tree.map(lambda *x: np.stack(x), *rows))
    training = _start(layout, pool, adapters)
    steps_per_iteration = learner.envs * learner.rollout
    iterations = -(-steps // steps_per_iteration)
    for first, stop in itertools.pairwise([0, *even_stops(iterations, checkpoints)]):
        for i in range(first, stop, _CHUNK):
            training = jax.block_until_ready(
                _run_iterations(layout, pool, training, i, min(i + _CHUNK, stop), iterations)
            )
        trained, counts = to_host(mesh, len(padded), (training.state.actor, training.counts))
        yield Checkpoint(
            stop * steps_per_iteration, [rows_of(trained, i) for i in range(len(lanes))], *counts[: len(lanes)].sum(0).T
        )


def _build_pool(lane: Lane, capacity: int) -> _Pool:
    """Return one lane's pool, with its start states padded to `capacity` rows by repeating the last."""
    counts = np.array([task.counts[0] for task in lane.tasks])
    cumulative = np.repeat(
        task_probabilities(counts.tolist(), [task.age for task in lane.tasks]) / counts, counts
    ).cumsum()
    atomic = np.repeat([task.atomic for task in lane.tasks], counts).astype(np.int32)
    columns = (
        concatenate_trees([task.starts for task in lane.tasks]),
        atomic,
        (cumulative / cumulative[-1]).astype(np.float32),
    )
    states, atomic, cumulative = rows_of(columns, np.minimum(np.arange(capacity), len(atomic) - 1))
    frames = rows_of(lane.frames, np.linspace(0, len(lane.frames.obs) - 1, _REHEARSAL_FRAMES).astype(int))
    return _Pool(np.asarray(jax.random.key_data(lane.key)), states, atomic, cumulative, frames)


def _lane_keys(pool: _Pool, number: Any, count: int) -> jax.Array:
    """Return keys of shape [count, lanes], derived from each lane's own key and `number`."""
    keys = jax.vmap(jax.random.fold_in, (0, None))(jax.random.wrap_key_data(pool.key_data), number)
    return jax.vmap(lambda key: jax.random.split(key, count))(keys).T


def _flatten_lanes(tree: Any) -> Any:
    """Reshape every array from [lanes, envs, ...] to [lanes * envs, ...]."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def _new_episodes(layout: _Layout, pool: _Pool, keys: jax.Array) -> _Episodes:
    """Begin an episode in every environment, from a start state that is drawn from its lane's pool."""

    def draw(pool: _Pool, key: jax.Array) -> Any:
        rows = jnp.searchsorted(pool.chance, jax.random.uniform(key, (layout.learner.envs,)))
        return rows_of((pool.states, pool.atomic), rows)

    states, atomic = _flatten_lanes(jax.vmap(draw)(pool, keys))
    starting = (jnp.array(starting_memory(shaping.program), jnp.int32) for _, shaping in layout.shapings)
    memories = [jnp.tile(memory, (len(atomic), 1)) for memory in starting]
    return _Episodes(env_state_from(layout.env, states), atomic, jnp.zeros_like(atomic), memories)


@jax.jit
def _start(layout: _Layout, pool: _Pool, adapters: Adapter) -> _TrainingState:
    """Return the training state before the first iteration."""

    def start(pool: _Pool, adapters: Adapter) -> _TrainingState:
        counts = jnp.zeros((len(pool.chance), len(layout.frozen.instructions), 2), jnp.int32)
        return _TrainingState(
            _new_episodes(layout, pool, _lane_keys(pool, 0, 1)[0]), jax.vmap(layout.learner.start)(adapters), counts
        )

    return map_over_devices(layout.mesh, start, pool, adapters)


@functools.partial(jax.jit, donate_argnums=2)
def _run_iterations(
    layout: _Layout, pool: _Pool, training: _TrainingState, first: int, last: int, iterations: int
) -> _TrainingState:
    """Run the iterations from `first` up to but not including `last`, in a practice of `iterations` in all."""
    learner, actions = layout.learner, layout.env.interface.actions

    def iteration(pool: _Pool, i: jax.Array, training: _TrainingState) -> _TrainingState:
        keys = _lane_keys(pool, i + 1, learner.rollout + 1)
        training, rollouts = jax.lax.scan(functools.partial(_collect_step, layout, pool), training, keys[1:])

        def adapt(lane: Any) -> ActorCriticState:
            state, rollout, frames, key = lane
            return learner.adapt(layout.frozen, state, actions, rollout, frames, key, i / iterations)

        lanes = training.state, jax.tree.map(lambda x: x.swapaxes(0, 1), rollouts), pool.frames, keys[0]
        return training._replace(state=jax.lax.map(adapt, lanes) if on_cpu() else jax.vmap(adapt)(lanes))

    def chunk(pool: _Pool, training: _TrainingState) -> _TrainingState:
        return jax.lax.fori_loop(first, last, functools.partial(iteration, pool), training)

    return map_over_devices(layout.mesh, chunk, pool, training)


def _collect_step(
    layout: _Layout, pool: _Pool, training: _TrainingState, keys: jax.Array
) -> tuple[_TrainingState, Any]:
    """Take one step in every environment, and restart the episodes that end.

    An episode gets a reward of 1, and ends, once its predicate has held for `HOLD_STEPS` steps in a row. The results
    are the next training state, and the step's `Experience` and `Labels`, of shape [lanes, envs, ...].
    """
    env, envs, (env_state, atomic, streak, memories) = layout.env, layout.learner.envs, training.episodes
    act_keys, step_keys, reset_keys = jax.vmap(lambda key: jax.random.split(key, 3))(keys).T

    def by_lane(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(len(keys), envs, *x.shape[1:]), tree)

    def act(adapter: Adapter, obs: jax.Array, atomic: jax.Array, key: jax.Array) -> jax.Array:
        return sample_action(layout.frozen(adapter, obs, atomic).action, adapter, env.interface.actions, key)

    action = jnp.nan_to_num(
        _flatten_lanes(jax.vmap(act)(training.state.actor, by_lane(env_state.obs), by_lane(atomic), act_keys))
    )
    after, transition, ended = step_envs(env, env_state, action, env_keys(step_keys, envs), jnp.ones(len(atomic), bool))
    has_diverged = diverged(after)
    transition = transition._replace(next_obs=select(has_diverged, env_state.obs, after.obs))
    solved = (
        sum(((atomic == task_index) & call_predicate(p, transition.next_obs) for task_index, p in layout.predicates), 0)
        > 0
    )
    next_streak = update_streak(streak, solved & ~has_diverged)
    succeeded = next_streak >= HOLD_STEPS
    bonus, memories = _shaping_reward(layout, atomic, transition, memories)
    ended |= succeeded | has_diverged
    new_counts = (
        jax.nn.one_hot(atomic, training.counts.shape[1], dtype=int)[..., None]
        * jnp.stack([ended, succeeded], 1)[:, None]
    )
    episodes = select(ended, _new_episodes(layout, pool, reset_keys), _Episodes(after, atomic, next_streak, memories))
    step = Experience(
        env_state.obs,
        action,
        succeeded + bonus,
        transition.next_obs,
        succeeded | has_diverged,
        ended,
        jnp.ones_like(succeeded),
    )
    return _TrainingState(episodes, training.state, training.counts + by_lane(new_counts).sum(1)), by_lane(
        (step, Labels(atomic, streak > 0))
    )


def _shaping_reward(layout: _Layout, atomic: jax.Array, transition: Transition, memories: list[jax.Array]) -> Any:
    """Return each environment's shaping reward, 0 if its task has none, and the programs' next episode memories."""
    bonus, next_memories = jnp.zeros(len(atomic)), []
    for (task_index, shaping), memory in zip(layout.shapings, memories, strict=True):
        terms, memory = call_reward(shaping.program, transition, memory)
        bonus = jnp.where(atomic == task_index, terms @ jnp.array(shaping.weights), bonus)
        next_memories.append(memory)
    return jnp.nan_to_num(bonus, posinf=0, neginf=0), next_memories
