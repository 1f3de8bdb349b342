"""The records with which a benchmark file describes its environment and its tasks to SEES."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Functions, Mujoco
from farl_jax.tasks.interface import Actions, Field

MAX_STAGES = 12


class Sensors(NamedTuple):
    """What a backbone that reads images observes. In a batch, each array has one more axis in front.

    Attributes:
        image: The benchmark's picture, of shape [height, width, channels], with values from 0 to 1.
        proprioception: The values of the benchmark's `proprioception` fields, in that order, as one vector.
    """

    image: Any
    proprioception: Any


@dataclass(frozen=True, eq=False)
class Atomic:
    """A task of one stage, such as opening a door, with a scripted demonstrator.

    Its functions are pure JAX, and are written for one environment. `obs` has the benchmark's `fields` as attributes.

    Attributes:
        instruction: The task in words. It also identifies the task, so it must be unique among the atomic tasks.
        start: `start(key)` returns the state in which a demonstration begins, in the same form as the dynamics'
            `reset`.
        demonstrate: `demonstrate(obs)` returns the demonstrator's action, in the form in which a policy would give it,
            and a scalar flag that says whether the demonstrator has finished.
        solved: `solved(obs)` returns a scalar flag that says whether the task is solved. It is used only to score and
            audit a run: nothing is trained or chosen by it.
        wordings: Other ways to say the task. Pretraining and practice draw from these and the instruction.
        held_out_wordings: Ways to say the task that are used only to score the policy. Without any, it is scored on
            the wordings that it has seen.
    """

    instruction: str
    start: Callable[[jax.Array], Any]
    demonstrate: Callable[[Any], tuple[Any, Any]]
    solved: Callable[[Any], Any]
    wordings: tuple[str, ...] = ()
    held_out_wordings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Composite:
    """A task of several stages, which succeeds once its atomic tasks have been solved in order.

    Attributes:
        instruction: The task in words. A planner reads only this, and never `stages`.
        stages: The instructions of its 1 to 12 atomic tasks, in order.
        seen: Whether SEES may look for bottlenecks in this task. If not, the task is only scored.
    """

    instruction: str
    stages: tuple[str, ...]
    seen: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Benchmark:
    """An environment with its atomic and composite tasks. A benchmark file's `benchmark()` returns one.

    Attributes:
        scene: A description of the environment in words, for an LLM.
        fields: The named parts of the observation. None may be reward-only.
        actions: The action space.
        dynamics: The environment's dynamics. Their `reset` gives the state in which a composite task begins.
        observe: `observe(state)` returns one environment's observation, of shape [features].
        stage_steps: The number of steps after which an unfinished stage fails.
        families: The name of each family of related atomic tasks, with a description in words. By default, the tasks of
            a family share one adapter.
        atomics: The atomic tasks.
        composites: The composite tasks. At least one must be `seen`.
        render: `render(obs)` draws one observation in pure JAX, as the image of `Sensors`. Only a backbone that reads
            images needs it.
        proprioception: The names of the fields that such a backbone senses beside the image.
    """

    scene: str
    fields: tuple[Field, ...]
    actions: Actions
    dynamics: Functions | Mujoco
    observe: Callable[[Any], jax.Array]
    stage_steps: int
    families: Mapping[str, str]
    atomics: tuple[Atomic, ...]
    composites: tuple[Composite, ...]
    render: Callable[[Any], jax.Array] | None = None
    proprioception: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.families and self.atomics and any(composite.seen for composite in self.composites)):
            raise UserError("a benchmark needs a family, an atomic task and a seen composite task")
        if not isinstance(self.dynamics, Functions | Mujoco):
            raise UserError("a benchmark's dynamics must be `Functions` or `Mujoco`")
        if any(field.reward_only for field in self.fields):
            raise UserError("a benchmark cannot have reward-only fields")
        for tasks in (self.atomics, self.composites):
            instruction, count = Counter(task.instruction for task in tasks).most_common(1)[0]
            if count > 1:
                raise UserError(f"the benchmark has two tasks with the instruction {instruction!r}")
        for composite in self.composites:
            if not 0 < len(composite.stages) <= MAX_STAGES:
                raise UserError(f"{composite.instruction!r} must have 1 to {MAX_STAGES} stages")
            for stage in composite.stages:
                if stage not in self.instructions:
                    raise UserError(unknown("stage", stage, self.instructions))
        for name in self.proprioception:
            if name not in (names := [field.name for field in self.fields]):
                raise UserError(unknown("proprioception field", name, names))
        self._check_wordings()

    def _check_wordings(self) -> None:
        for atomic in self.atomics:
            if isinstance(atomic.wordings, str) or isinstance(atomic.held_out_wordings, str):
                raise UserError(f"the wordings of {atomic.instruction!r} must be a tuple of sentences, not one text")
        seen = {text for atomic in self.atomics for text in (atomic.instruction, *atomic.wordings)}
        if leaked := [text for atomic in self.atomics for text in atomic.held_out_wordings if text in seen]:
            raise UserError(f"the wording {leaked[0]!r} cannot be held out, because pretraining sees it")

    @property
    def instructions(self) -> list[str]:
        """The atomic tasks' instructions. Other code identifies an atomic task by its index in this list."""
        return [atomic.instruction for atomic in self.atomics]
