"""Trains adapters on their bottlenecks, as lanes of the population engine. `adaptation.adapt` calls `practise`.

The task is `practice_env`, and the learner is `AdapterPPO`. Each lane starts its episodes from its own saved states.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.designs.results import Checkpoint as CurvePoint
from farl_jax.population.lane_data import build_population
from farl_jax.population.layout import EngineSettings
from farl_jax.population.metrics import Fault
from farl_jax.population.starts import StartPool
from farl_jax.population.training import Training
from farl_jax.programs.program import program_from_json
from farl_jax.programs.tracing import trace_functions
from farl_jax.skills.bottlenecks import PracticeTask, task_probabilities
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import concatenate_trees, rows_of
from farl_jax.skills.learner import AdapterPPO, PracticeSettings, Prior
from farl_jax.skills.policy import Adapter, FrozenBackbone
from farl_jax.skills.practice_env import practice_env
from farl_jax.tasks.task import LoadedTask

_REHEARSAL_FRAMES = 8192  # Each lane rehearses this many frames, evenly spaced over its demonstrations.


class AdapterLane(NamedTuple):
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
        stopped: The lanes that have stopped learning, because a value turned non-finite.
    """

    steps: int
    adapters: list[Adapter]
    episodes: np.ndarray
    succeeded: np.ndarray
    stopped: list[int]


def practise(
    env: LoadedTask,
    frozen: FrozenBackbone,
    learner: PracticeSettings,
    lanes: Sequence[AdapterLane],
    steps: int,
    checkpoints: int,
) -> Iterator[Checkpoint]:
    """Train each lane's adapter for `steps` environment steps, and yield up to `checkpoints` evenly spaced results.

    The steps are rounded up to whole iterations. An iteration is one rollout and one PPO update.
    """
    task = practice_env(
        env, [task for lane in lanes for task in lane.tasks], frozen.action_shape(env.interface.size)[0]
    )
    traced = trace_functions({"reward": lambda step: step.native_reward}, task.interface, None, trusted=True)
    reward = program_from_json(NATIVE_REWARD, traced)

    def engine_lane(lane: AdapterLane) -> Lane:
        frames = rows_of(lane.frames, np.linspace(0, len(lane.frames.obs) - 1, _REHEARSAL_FRAMES).astype(int))
        given: dict[str, Any] = {"prior": Prior(frozen, lane.adapter, frames), "normalize_observations": False}
        own_learner = AdapterPPO(**learner.hyperparameters() | given)
        return Lane(Design(RAW_OBSERVATION, NATIVE_REWARD, own_learner), int(jax.random.bits(lane.key)))

    settings = EngineSettings(fusion="whole")
    population = build_population(task, list(map(engine_lane, lanes)), steps, lambda _: reward, settings=settings)
    pool = _start_pool([*lanes, *[lanes[0]] * (population.layout.rows - len(lanes))])
    training = Training(population._replace(data=population.data._replace(starts=pool)))
    for _ in training.checkpoints(checkpoints):
        curves = list(map(training.curve, range(len(lanes))))
        points, atomics = [point for curve in curves for point in curve], len(frozen.instructions)
        yield Checkpoint(
            max((point.steps for point in points), default=0),
            [policy.actor for policy in training.policies],
            _episode_counts(points, "began", atomics),
            _episode_counts(points, "paid", atomics),
            stopped=np.flatnonzero(training.faults != Fault.OK).tolist(),
        )


def _start_pool(lanes: Sequence[AdapterLane]) -> StartPool:
    """Return the lanes' start states, each with its atomic task and a wording.

    A lane with fewer states than another repeats its last.
    """
    capacity = max(sum(task.counts[0] for task in lane.tasks) for lane in lanes)

    def lane_pool(lane: AdapterLane) -> StartPool:
        counts = np.array([task.counts[0] for task in lane.tasks])
        chances = task_probabilities(counts.tolist(), [task.age for task in lane.tasks]) / counts
        cumulative, atomic = np.repeat(chances, counts).cumsum(), np.repeat([t.atomic for t in lane.tasks], counts)
        starts = (
            concatenate_trees([task.starts for task in lane.tasks]),
            atomic.astype(np.int32),
            np.arange(len(atomic), dtype=np.int32),
        )
        pool = StartPool(starts, (cumulative / cumulative[-1]).astype(np.float32))
        return rows_of(pool, np.minimum(np.arange(capacity), len(atomic) - 1))

    return jax.tree.map(lambda *x: np.stack(x), *map(lane_pool, lanes))


def _episode_counts(points: Sequence[CurvePoint], kind: str, atomics: int) -> np.ndarray:
    """Count, for each atomic task, the episodes that reached its milestone of this `kind` in `practice_env`."""
    shares = [[point.milestones.get(f"{kind}_{atomic}", 0) for atomic in range(atomics)] for point in points]
    return np.rint(np.array([point.episodes for point in points]) @ np.reshape(shares, (-1, atomics))).astype(int)
