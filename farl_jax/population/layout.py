"""Pads a population into a bucket of shapes that compiles once."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from farl_jax.learners import Learner
from farl_jax.learners.off_policy import OffPolicy
from farl_jax.learners.profiles import explored
from farl_jax.population.design import RAW_OBSERVATION, Lane, Relay
from farl_jax.population.mesh import mesh_for
from farl_jax.population.novelty import novelty_data
from farl_jax.population.relay import RelayData
from farl_jax.programs.program import Program, starting_memory
from farl_jax.tasks.task import LoadedTask

Traced = Callable[[str], Program]
Sources = Mapping[str, Any]  # the policies that relays name
_SMALLEST_REPLAY = 2**15  # transitions: all shallower depths share one bucket


@dataclass(frozen=True)
class Layout:
    """What a compiled step is made for, besides the shapes of its `LaneData`. `updates` is the most of any lane."""

    task: LoadedTask
    mesh: Mesh
    observers: tuple[Program | None, ...]
    rewards: tuple[Program, ...]
    width: int
    replay_rows: int
    updates: int
    source_observers: tuple[Program | None, ...] = ()
    readiness: tuple[Program, ...] = ()

    def without_programs(self) -> "Layout":
        return dataclasses.replace(self, observers=(), rewards=(), source_observers=(), readiness=())


class LaneData(NamedTuple):
    """All in which the lanes of a population differ, a row a lane. Rows that pad the bucket are not `real`.

    `novelty` and `relay` are None where no lane has one, and the step then holds no code for them.
    """

    learner: Any
    seed: Any
    observer: Any
    width: Any
    reward: Any
    weights: Any
    memory: Any
    real: Any
    novelty: Any = None
    relay: Any = None


def bucket(count: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 12, 16, 24, ... that holds `count`."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def iterations(learner: Learner, steps: float) -> int:
    return math.ceil(steps / (learner.envs * learner.rollout))


def replay_rows(learner: Learner, steps: int) -> int:
    """The vector steps that a lane's replay holds: enough for its depth, up to its `replay_size`."""
    if not isinstance(learner, OffPolicy):
        return 0
    padded = 1 << (max(steps, _SMALLEST_REPLAY) - 1).bit_length()
    return iterations(learner, min(padded, learner.replay_size)) * learner.rollout


def shape_of(learner: Learner) -> Any:
    """Equal for learners that can share a compiled step."""
    return type(learner), jax.tree.structure(learner)


def widest(task: LoadedTask, lanes: Sequence[Lane], traced: Traced) -> int:
    """The bucket that holds every lane's observation."""
    observers = _observers(sorted({lane.design.observation for lane in lanes}), traced)
    return 16 * math.ceil(max(task.interface.visible if p is None else p.width for p in observers) / 16)


def lay_out(
    task: LoadedTask, lanes: Sequence[Lane], steps: int, traced: Traced, sources: Sources | None = None
) -> tuple[Layout, LaneData]:
    """Programs are ordered by source, so that reassigning them among lanes leaves the layout as it is."""
    observations = sorted({lane.design.observation for lane in lanes})
    rewards = sorted({lane.design.reward for lane in lanes})
    observers, any_novelty = _observers(observations, traced), any(lane.design.exploration.novelty for lane in lanes)
    widths = [task.interface.visible if program is None else program.width for program in observers]
    programs = tuple(map(traced, rewards))
    terms, words = max(len(p.terms) for p in programs), max(len(starting_memory(p)) for p in programs)

    def row(lane: Lane, real: bool) -> LaneData:
        observer, reward = observations.index(lane.design.observation), rewards.index(lane.design.reward)
        weights = lane.design.multipliers(programs[reward].terms)
        memory = starting_memory(programs[reward])
        return LaneData(
            learner=_typed(explored(lane.design.learner, lane.design.exploration.profile, steps)),
            seed=np.uint32(lane.seed),
            observer=np.int32(observer),
            width=np.int32(widths[observer]),
            reward=np.int32(reward),
            weights=np.pad(np.array(weights, np.float32), (0, terms - len(weights))),
            memory=np.pad(np.array(memory, np.int32), (0, words - len(memory))),
            real=np.bool_(real),
            novelty=novelty_data(lane.design.exploration.novelty) if any_novelty else None,
        )

    mesh, updates = mesh_for(task, len(lanes)), max(getattr(lane.design.learner, "updates", 0) for lane in lanes)
    padding = mesh.size * bucket(math.ceil(len(lanes) / mesh.size)) - len(lanes)
    rows, width = [row(lane, True) for lane in lanes] + [row(lanes[0], False)] * padding, widest(task, lanes, traced)
    layout = Layout(task, mesh, observers, programs, width, replay_rows(lanes[0].design.learner, steps), updates)
    data = jax.tree.map(lambda *values: np.stack(values), *rows)
    if any(relays := [lane.design.relay for lane in lanes]):
        layout, relay = _lay_out_relays(layout, relays + [None] * (len(rows) - len(lanes)), traced, sources or {})
        data = data._replace(relay=relay)
    return layout, data


def _lay_out_relays(
    layout: Layout, relays: list[Relay | None], traced: Traced, sources: Sources
) -> tuple[Layout, RelayData]:
    used = [relay for relay in relays if relay]
    observations, readiness = sorted({r.observation for r in used}), sorted({r.readiness for r in used})

    def row(relay: Relay, on: bool) -> RelayData:
        return RelayData(
            on=np.bool_(on),
            learner=_typed(relay.learner),
            actor=sources[relay.source].actor,
            moments=sources[relay.source].moments,
            observer=np.int32(observations.index(relay.observation)),
            readiness=np.int32(readiness.index(relay.readiness)),
            memory=np.array(starting_memory(traced(relay.readiness)), np.int32),
        )

    def stack(*values: Any) -> np.ndarray:
        """Sources differ in their inputs' width, and readiness programs in their memory. Zeros are inert in both."""
        shape = np.max([np.shape(value) for value in values], axis=0)
        return np.stack([np.pad(v, [(0, n) for n in shape - v.shape]) if np.ndim(v) else v for v in values])

    programs = {"source_observers": _observers(observations, traced), "readiness": tuple(map(traced, readiness))}
    data = jax.tree.map(stack, *(row(relay or used[0], bool(relay)) for relay in relays))
    return dataclasses.replace(layout, **programs), data  # type: ignore[arg-type]


def _observers(sources: list[str], traced: Traced) -> tuple[Program | None, ...]:
    return tuple(None if source == RAW_OBSERVATION else traced(source) for source in sources)


def _typed(learner: Learner) -> Learner:
    """Each hyperparameter in its declared type: `gamma=1` must not compile anew as an integer."""
    values, structure = jax.tree.flatten(learner)
    defaults = jax.tree.leaves(type(learner)())
    return jax.tree.unflatten(structure, [type(d)(value) for d, value in zip(defaults, values, strict=True)])
