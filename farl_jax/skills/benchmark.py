"""The contract of a benchmark of composite tasks."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Functions, Mujoco
from farl_jax.tasks.interface import Actions, Field

MOST_STAGES = 12


@dataclass(frozen=True, eq=False)
class Atomic:
    """A task of one stage. Its functions are pure JAX, for one world.

    `start(key)` begins a demonstration, in the form of the dynamics' own `reset`. `demonstrate(obs)` gives the
    demonstrator's action, as a policy would give it, and whether the demonstrator has finished. `solved(obs)` is the
    benchmark's own predicate: it scores and audits, and nothing is trained or chosen by it.
    """

    instruction: str
    start: Callable[[jax.Array], Any]
    demonstrate: Callable[[Any], tuple[Any, Any]]
    solved: Callable[[Any], Any]


@dataclass(frozen=True)
class Composite:
    """It succeeds once the atomic tasks named in `stages` have been solved in that order.

    A planner reads the `instruction` alone. A composite that is not `seen` is only ever scored.
    """

    instruction: str
    stages: tuple[str, ...]
    seen: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Benchmark:
    """What a benchmark file's `benchmark()` returns. The dynamics' `reset` begins a composite task.

    `scene` and the values of `families` are in words. A stage fails after `stage_steps`.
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

    def __post_init__(self) -> None:
        if not (self.families and self.atomics and any(composite.seen for composite in self.composites)):
            raise UserError("a benchmark needs a family, an atomic task and a seen composite task")
        if not isinstance(self.dynamics, Functions | Mujoco):
            raise UserError("a benchmark's dynamics must be `Functions` or `Mujoco`")
        if any(field.reward_only for field in self.fields):
            raise UserError("a benchmark cannot have reward-only fields")
        for tasks in (self.atomics, self.composites):
            instruction, times = Counter(task.instruction for task in tasks).most_common(1)[0]
            if times > 1:
                raise UserError(f"the benchmark has two tasks with the instruction {instruction!r}")
        for composite in self.composites:
            if not 0 < len(composite.stages) <= MOST_STAGES:
                raise UserError(f"{composite.instruction!r} must have 1 to {MOST_STAGES} stages")
            for stage in composite.stages:
                if stage not in self.instructions:
                    raise UserError(unknown("stage", stage, self.instructions))

    @property
    def instructions(self) -> list[str]:
        """Of the atomic tasks, which elsewhere go by their place in this list."""
        return [atomic.instruction for atomic in self.atomics]
