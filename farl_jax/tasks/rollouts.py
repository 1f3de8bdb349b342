"""Runs whole episodes under a fixed policy, and derives the random keys of episodes from a seed.

The probe, the program checker's example inputs and policy evaluation all use it.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, compiler_options
from farl_jax.tasks.episodes import EnvState, Transition, diverged, init_envs, select, step_envs, zero_transitions
from farl_jax.tasks.host_errors import raise_host_errors
from farl_jax.tasks.metrics import episode_values
from farl_jax.tasks.stability import instability_advice
from farl_jax.tasks.task import LoadedTask

# A recording holds the start of an episode: as many steps as fit in this many bytes, but at least this many steps.
_RECORDED_BYTES, _FEWEST_RECORDED_STEPS = 4 * 2**20, 1000
_CHUNK_STEPS = 64  # The device holds this many steps of the probe at a time.
# A function from a policy's state, a batch of observations and their keys to its next state and its actions.
StatefulPolicy = Callable[[Any, jax.Array, jax.Array], tuple[Any, jax.Array]]


class Stream(enum.IntEnum):
    """The independent random streams that come from one seed, so that no two uses of it share an episode.

    Attributes:
        TRAINING: The episodes in which lanes train.
        PROBE: The probe's episodes of random actions.
        SELECTION: The episodes on which designs are scored and ranked.
        HELD_OUT: The episodes of the final score, which play no part in selection.
        SENSING: The episodes that FARL's sensing phase records.
    """

    TRAINING = 0
    PROBE = 1
    SELECTION = 2
    HELD_OUT = 3
    SENSING = 4


def stream_key(seed: Any, stream: Any) -> jax.Array:
    """Return the root key of one of a seed's streams."""
    return jax.random.fold_in(jax.random.key(seed), jnp.uint32(stream))


def numbered_keys(key: jax.Array, count: int) -> jax.Array:
    """Derive `count` keys from `key`. The i-th key does not depend on `count`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))


def step_keys(keys: jax.Array, t: Any) -> jax.Array:
    """Return the keys of step `t`, of shape [episodes, 2]: the policy's key and then the simulator's."""
    return jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, t + 2**16)))(keys)


def recording_limit(task: LoadedTask) -> int:
    """Return the largest number of an episode's steps that are recorded. Its outcome always covers all of its steps."""
    transition = jax.eval_shape(lambda: zero_transitions(task.interface, ()))
    step_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(transition))
    return int(min(task.definition.horizon, max(_FEWEST_RECORDED_STEPS, _RECORDED_BYTES // step_bytes)))


class OutcomeChanges(NamedTuple):
    """How single steps changed each episode's outcome, as NumPy arrays of shape [episodes].

    Attributes:
        first: The change at the first step.
        best: The largest change before the last step, or minus infinity if there is none. With `total="last"` it leaves
            out the first step, which only sets the level.
        last: The change at the last step, including any score for the steps after the end.
    """

    first: np.ndarray
    best: np.ndarray
    last: np.ndarray

    @classmethod
    def start(cls, episodes: int) -> "OutcomeChanges":
        """Return the record of episodes that have taken no step."""
        return cls(np.zeros(episodes), np.full(episodes, -np.inf), np.zeros(episodes))

    def updated(
        self, task: LoadedTask, t: int, stepped: np.ndarray, before: np.ndarray, after: np.ndarray
    ) -> "OutcomeChanges":
        """Add step `t` of the episodes where `stepped` is true, given their outcomes `before` and `after` it."""
        with np.errstate(invalid="ignore"):  # A diverged episode's outcome may be infinite.
            last = np.where(stepped, after.astype(float) - before, self.last)
        counted = stepped & (t > (task.definition.total == "last"))
        return OutcomeChanges(
            self.first if t else last, np.where(counted, np.maximum(self.best, self.last), self.best), last
        )


class Rollouts(NamedTuple):
    """The results of a batch of whole episodes.

    Attributes:
        length: The number of steps in each episode, of shape [episodes].
        outcome: The outcome of each episode, of shape [episodes].
        milestones: Whether each milestone was reached, of shape [episodes, milestones].
        diverged: Whether each episode stopped at a non-finite observation or outcome, of shape [episodes].
        steps: The transitions of the recorded episodes, of shape [episodes, time, ...]. Those from an episode's
            `length` onwards are padding. The time axis is at most `recording_limit` long.
        changes: The episodes' `OutcomeChanges`, or None if they were not tracked.
        metrics: The task's metrics, of shape [episodes, metrics] and NaN where there is no value, or None.
    """

    length: Any
    outcome: Any
    milestones: Any
    diverged: Any
    steps: Transition
    changes: Any = None
    metrics: Any = None

    @property
    def valid(self) -> np.ndarray:
        """A mask of shape [episodes, time] of the entries of `steps` that are not padding."""
        return np.arange(self.steps.t.shape[1])[None] < self.length[:, None]


def roll_out(
    task: LoadedTask,
    act: Callable[[jax.Array, jax.Array], jax.Array],
    keys: jax.Array,
    active: jax.Array,
    recorded: np.ndarray,
) -> Rollouts:
    """Run one episode per key, until it ends or diverges.

    Args:
        task: The task to run.
        act: The policy, as a function `act(obs, keys)` of the whole batch.
        keys: The key of each episode, of shape [episodes].
        active: A mask of the episodes to run, of shape [episodes].
        recorded: The indices of the episodes whose transitions are returned in `steps`.
    """
    return roll_out_with_state(task, lambda _: (), lambda _, *inputs: ((), act(*inputs)), keys, active, recorded)


def roll_out_with_state(
    task: LoadedTask,
    first_state: Callable[[jax.Array], Any],
    act: StatefulPolicy,
    keys: jax.Array,
    active: jax.Array,
    recorded: np.ndarray,
) -> Rollouts:
    """Run episodes as `roll_out` does, under a policy whose state `first_state` makes from the first observations."""
    env_state = init_envs(task, keys, active)
    start = _Progress(jnp.int32(0), env_state, active, first_state(env_state.obs))
    progress, (steps, _) = _advance(task, act, keys, start, task.definition.horizon, recorded, recording_limit(task))
    last = progress.env_state
    metrics = episode_values(task.definition.metrics, last.metrics)
    return Rollouts(last.t, last.outcome, last.milestones, diverged(last), steps, metrics=metrics)


class _Progress(NamedTuple):
    """A batch of episodes after `t` steps, with a mask of those that are still `running`."""

    t: jax.Array
    env_state: EnvState
    running: jax.Array
    policy_state: Any = ()


def _advance(
    task: LoadedTask,
    act: StatefulPolicy,
    keys: jax.Array,
    start: _Progress,
    count: int,
    recorded: np.ndarray,
    kept: int,
) -> tuple[_Progress, tuple[Transition, jax.Array]]:
    """Take `count` more steps, or fewer if all episodes end.

    Return the progress, and the transitions and running outcomes of the `recorded` episodes at the first `kept` of
    those steps, of shape [recorded, kept, ...].
    """

    def step(carry: Any) -> Any:
        (t, env_state, running, policy_state), record = carry
        keys_t = step_keys(keys, t)
        policy_state, actions = act(policy_state, env_state.obs, keys_t[:, 0])
        after, transition, ended = step_envs(task, env_state, actions, keys_t[:, 1], running)
        record = jax.tree.map(
            lambda buffer, new: buffer.at[:, t - start.t].set(new[recorded], mode="drop"),
            record,
            (transition, after.outcome),
        )
        goes_on = running & ~ended & ~diverged(after)
        return _Progress(t + 1, select(running, after, env_state), goes_on, policy_state), record

    shape = len(recorded), kept
    blank = zero_transitions(task.interface, shape), jnp.zeros(shape, start.env_state.outcome.dtype)
    return jax.lax.while_loop(
        lambda carry: carry[0].running.any() & (carry[0].t < start.t + count), step, (start, blank)
    )


def _start_probe(task: LoadedTask, seed: jax.Array, episodes: int) -> tuple[jax.Array, _Progress]:
    keys, active = numbered_keys(stream_key(seed, Stream.PROBE), episodes), jnp.ones(episodes, bool)
    return keys, _Progress(jnp.int32(0), init_envs(task, keys, active), active)


def _advance_probe(task: LoadedTask, keys: jax.Array, start: _Progress) -> tuple[_Progress, Any, jax.Array]:
    sample, count = jax.vmap(task.interface.actions.sample), min(_CHUNK_STEPS, task.definition.horizon)
    progress, record = _advance(
        task, lambda state, _, keys: (state, sample(keys)), keys, start, count, np.arange(len(keys)), count
    )
    return progress, record, diverged(progress.env_state)


@raise_host_errors()
def random_rollouts(task: LoadedTask, seed: int, episodes: int) -> Rollouts:
    """Run episodes of uniformly random actions, and return them as NumPy arrays, cut to the longest episode.

    The episodes run in chunks of steps, so that memory follows the steps that are taken and not the horizon.
    """
    options, limit = compiler_options(LIGHT_WORK_LEVEL), recording_limit(task)
    start = jax.jit(_start_probe, static_argnums=(0, 2), compiler_options=options)
    advance = jax.jit(_advance_probe, static_argnums=0, compiler_options=options)
    keys, progress = start(task, np.uint32(seed), episodes)
    chunks, changes, outcome = [], OutcomeChanges.start(episodes), np.zeros(episodes)
    while (running := np.asarray(progress.running)).any():
        first = int(progress.t)
        progress, (steps, outcomes), failed = advance(task, keys, progress)
        if np.any(failed):
            advice = instability_advice(task, progress.env_state.obs)
            raise UserError(
                f"the task {task.name} gives a non-finite observation or score under random actions{advice}"
            )
        length = np.asarray(progress.env_state.t)
        for t, after in zip(range(first, int(progress.t)), np.asarray(outcomes).T, strict=False):
            changes, outcome = changes.updated(task, t, t < length, outcome, after), after
        if first < limit:
            chunks.append((first, running, jax.tree.map(lambda x, rows=running: np.asarray(x)[rows], steps)))
    outcome, milestones = jax.device_get((progress.env_state.outcome, progress.env_state.milestones))
    steps = _joined(chunks, episodes, min(limit, length.max()))
    metrics = jax.device_get(episode_values(task.definition.metrics, progress.env_state.metrics))
    return Rollouts(length, outcome, milestones, np.zeros(episodes, bool), steps, changes, metrics)


def _joined(chunks: list[tuple[int, np.ndarray, Transition]], episodes: int, time: int) -> Transition:
    """Move chunks of steps into arrays of shape [episodes, time, ...], and leave the list empty.

    Each chunk is the index of its first step, a mask of the episodes that it holds, and their transitions.
    """
    steps: Transition = jax.tree.map(lambda x: np.zeros((episodes, time, *x.shape[2:]), x.dtype), chunks[0][2])
    while chunks:
        first, rows, chunk = chunks.pop()
        for whole, part in zip(jax.tree.leaves(steps), jax.tree.leaves(chunk), strict=True):
            whole[rows, first : first + part.shape[1]] = part[:, : time - first]
    return steps
