"""Defines `PopulationTrainer`, which trains many designs and seeds in one pure step, with no search or run folder."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.errors import UserError
from farl_jax.learners import LearnerLike, make_learner
from farl_jax.learners.checking import check_learner
from farl_jax.methods.budget import MAX_SEEDS, EpisodeCount, Seeds, Steps
from farl_jax.population.batching import default_batching
from farl_jax.population.evaluation import mean_outcomes
from farl_jax.population.lane_data import LaneData, build_population
from farl_jax.population.layout import EngineSettings
from farl_jax.population.mesh import device_rows, map_over_devices, to_host
from farl_jax.population.metrics import Fault
from farl_jax.population.planning import plan_populations
from farl_jax.population.policy import policy_function
from farl_jax.population.stages import inline
from farl_jax.population.step import Step, TrainState, train_chunk
from farl_jax.population.training import data_on_devices
from farl_jax.precision import in_32_bits
from farl_jax.programs.functions import label_of, trace_user_function
from farl_jax.programs.program import Program, program_from_json
from farl_jax.records import validated
from farl_jax.tasks.loading import TaskLike, load_task
from farl_jax.tasks.rollouts import Stream, stream_key

Function = Callable[[Any], Any]


class PopulationState(NamedTuple):
    """The training state of a `PopulationTrainer`, as a pytree. The contents of its fields are internal.

    Attributes:
        data: Each lane's fixed inputs, such as its hyperparameters, reward weights and seed.
        train: Everything that changes in training, such as the networks, optimisers and environments.
    """

    data: LaneData
    train: TrainState


class StepMetrics(NamedTuple):
    """What happened during one call of `PopulationTrainer.step`. Each array has shape [designs, seeds].

    Attributes:
        steps: The environment steps that the lane took.
        episodes: The number of training episodes that ended.
        outcome: The evaluator's mean outcome over those episodes, or NaN if none ended.
        episode_return: Their mean return under the design's own reward, or NaN if none ended.
        failed: Whether the lane has produced a non-finite value. It is then frozen, and the other lanes continue.
    """

    steps: jax.Array
    episodes: jax.Array
    outcome: jax.Array
    episode_return: jax.Array
    failed: jax.Array


@dataclasses.dataclass(frozen=True)
class _Sizes:
    """The trainer's arguments that `validated` checks by their types."""

    seeds: Seeds
    steps: Steps
    batching: Literal["auto", "serial", "parallel"]


@dataclasses.dataclass(frozen=True)
class _Evaluation:
    """The argument of `evaluate` that `validated` checks by its type."""

    episodes: EpisodeCount


class PopulationTrainer:
    """Trains many reward functions on several seeds at once, as pure functions that you can `jit` and `scan`.

    Args:
        task: A `Task`, or anything else that `load_task` takes. Pass a `LoadedTask` to choose the engine or access.
        rewards: One function `reward(step)` for each design. A module that defines a program is accepted too.
        observation: A function `observe(obs)`, or a list with one for each design. None stands for a reward module's
            own `observe`, or else for the raw observation.
        learner: A learner's name, class or object, or a list with one for each design. All must have the same `envs`.
        seeds: The number of lanes for each design.
        steps: The environment steps for which each lane trains. The learning rate decays over them.
        batching: Whether lanes learn one after another (`serial`) or in one batch (`parallel`). `auto` is `serial` on
            a CPU.

    Attributes:
        iterations: The number of calls of `step` that complete the training. Further calls change no policy.
    """

    @in_32_bits
    def __init__(
        self,
        task: TaskLike,
        rewards: Sequence[Function],
        *,
        observation: Function | Sequence[Function | None] | None = None,
        learner: LearnerLike | Sequence[LearnerLike] = "ppo",
        seeds: int = 1,
        steps: int = 100_000,
        batching: Literal["auto", "serial", "parallel"] = "auto",
    ) -> None:
        sizes = validated(_Sizes, {"seeds": seeds, "steps": steps, "batching": batching})
        if not (isinstance(rewards, list | tuple) and rewards):
            raise UserError("`rewards` must be a list with at least one function")
        self._task, self._shape = load_task(task), (len(rewards), sizes.seeds)
        self._programs: dict[str, Program] = {}
        self._sources: dict[tuple[str, int], str] = {}
        parts = zip(
            rewards, self._per_design("observation", observation), self._per_design("learner", learner), strict=True
        )
        self._lanes = [Lane(design, seed) for design in map(self._design, parts) for seed in range(sizes.seeds)]
        if len({lane.design.learner.envs for lane in self._lanes}) > 1:
            raise UserError("the learners must all have the same `envs`, since their lanes share one physics batch")
        settings = EngineSettings(default_batching() if batching == "auto" else batching, fusion="whole")
        inputs = self._task, self._lanes, sizes.steps, self._programs.__getitem__
        if (parts_needed := len(plan_populations(*inputs, settings))) > 1:
            raise UserError(f"these {len(self._lanes)} lanes do not fit in memory; train them in {parts_needed} parts")
        self._population = build_population(*inputs, settings=settings)
        self._layout, schedule = self._population.layout, self._population.data.schedule
        self._data, self._cycle = (
            data_on_devices(self._population),
            math.lcm(*(group.rollout for group in self._layout.groups)),
        )
        self.iterations = math.ceil((schedule.iterations * schedule.rollout).max() / self._cycle)

    @in_32_bits
    @functools.partial(jax.jit, static_argnums=0)
    def init(self, seed: int = 0) -> PopulationState:
        """Return the initial state, with new networks and new episodes.

        Args:
            seed: The population's seed. Lane i of every design gets the seed `1000 * seed + i`, as in `train`.

        Returns:
            The state to pass to `step`.
        """
        schedule = self._data.schedule
        data = self._data._replace(schedule=schedule._replace(seed=schedule.seed + jnp.uint32(seed) * MAX_SEEDS))
        start = Step(self._layout, data.weights.shape[1], inline).start
        return PopulationState(data, map_over_devices(self._layout.mesh, start, data))

    @in_32_bits
    @functools.partial(jax.jit, static_argnums=0)
    def step(self, state: PopulationState) -> tuple[PopulationState, StepMetrics]:
        """Collect one rollout in every lane and learn from it.

        If the learners' rollouts differ in length, a call takes as many steps as their least common multiple.

        Args:
            state: The state from `init` or from the previous call.

        Returns:
            The next state, and this call's metrics, whose arrays have shape [designs, seeds].
        """

        def train(data: LaneData, train: TrainState) -> TrainState:
            schedule, period = data.schedule, self._layout.period
            train = train._replace(
                rollout=train.rollout._replace(metrics=jax.tree.map(jnp.zeros_like, train.rollout.metrics))
            )

            def advance(_: jax.Array, train: TrainState) -> TrainState:
                running = schedule.running & (train.done < schedule.iterations * schedule.rollout)
                current = data._replace(schedule=schedule._replace(running=running))
                return train_chunk.function(self._layout, current, train, np.array([period]))

            return jax.lax.fori_loop(0, self._cycle // period, advance, train)

        trained = map_over_devices(self._layout.mesh, train, *state)
        sums, failed = trained.rollout.metrics, trained.rollout.faults != Fault.OK
        means = sums.outcome / sums.episodes, sums.episode_return / sums.episodes
        metrics = StepMetrics(*map(self._by_design, (sums.steps, sums.episodes, *means, failed)))
        return PopulationState(state.data, trained), metrics

    @in_32_bits
    @functools.partial(jax.jit, static_argnums=(0, 2), static_argnames="episodes")
    def evaluate(self, state: PopulationState, episodes: int = 10, seed: int = 0) -> jax.Array:
        """Score every lane's deterministic policy with the task's evaluator.

        Args:
            state: The population's state.
            episodes: The number of episodes. Every lane gets the same ones, and none of them was trained on.
            seed: Chooses the episodes. After you have picked the best design, score it again with another seed.

        Returns:
            The mean outcomes, of shape [designs, seeds]. A lane that has produced a non-finite value gets NaN.
        """
        episodes = validated(_Evaluation, {"episodes": episodes}).episodes
        seeds = jnp.full(self._layout.rows, seed, jnp.uint32)

        def score(data: LaneData, policies: Any, seeds: jax.Array) -> jax.Array:
            return mean_outcomes(self._layout, data, policies, stream_key(seeds[0], Stream.SELECTION), episodes)

        outcomes = map_over_devices(
            self._layout.mesh, score, state.data, [group.policy for group in state.train.groups], seeds
        )
        return self._by_design(jnp.where(state.train.rollout.faults == Fault.OK, outcomes, jnp.nan))

    @in_32_bits
    def policy(self, state: PopulationState, design: int, seed: int = 0) -> Function:
        """Return one lane's deterministic policy.

        Args:
            state: The population's state.
            design: The design's index in `rewards`.
            seed: The lane's index among that design's lanes, from 0 to `seeds - 1`.

        Returns:
            A function from one raw observation to one action.
        """
        if not (0 <= design < self._shape[0] and 0 <= seed < self._shape[1]):
            raise UserError(f"there are {self._shape[0]} designs and {self._shape[1]} seeds, which are counted from 0")
        row = int(design) * self._shape[1] + int(seed)
        group, members = next(
            pair for pair in zip(state.train.groups, self._population.members, strict=True) if row in pair[1]
        )
        policies = to_host(self._layout.mesh, len(group.obs_statistics.samples), group.policy)
        lane_design, lane_policy = self._lanes[row].design, jax.tree.map(lambda x: x[members[row]], policies)
        return policy_function(
            self._task.interface, lane_design.learner, self._programs.get(lane_design.observation), lane_policy
        )

    def _per_design(self, name: str, argument: Any) -> Sequence[Any]:
        """Return an argument as a list with one entry per design. A single value is repeated."""
        if not isinstance(argument, list | tuple):
            return [argument] * self._shape[0]
        if len(argument) != self._shape[0]:
            raise UserError(f"`{name}` has {len(argument)} entries, but there are {self._shape[0]} rewards")
        return argument

    def _design(self, parts: tuple[Any, Any, LearnerLike]) -> Design:
        """Build and check a design from its (reward function, observation function or None, learner)."""
        reward, observe, learner = self._program(parts[0], "reward"), parts[1], make_learner(parts[2])
        observation = self._program(observe, "observe") if observe else reward if reward.width else None
        check_learner(
            learner, self._task.interface.actions, observation.width if observation else self._task.interface.visible
        )
        return Design(observation.source if observation else RAW_OBSERVATION, reward.source, learner)

    def _program(self, function: Any, name: Literal["observe", "reward"]) -> Program:
        """Trace a function into a `Program`, only once however many designs use it.

        Designs refer to programs by their source text. A numbered label, such as `reward 000003`, takes its place here.
        """
        if (name, id(function)) not in self._sources:
            source = self._sources[name, id(function)] = f"{name} {len(self._sources):06}"
            self._programs[source] = program_from_json(
                source, trace_user_function(function, name, self._task.interface)
            )
        program = self._programs[self._sources[name, id(function)]]
        if not (program.terms if name == "reward" else program.width):
            raise UserError(f"{label_of(function)} does not define `{name}`")
        return program

    def _by_design(self, values: jax.Array) -> jax.Array:
        """Reshape an array with a row for each lane, in the devices' order, to [designs, seeds]."""
        return values[device_rows(self._layout.mesh, self._layout.rows)[: len(self._lanes)]].reshape(self._shape)
