"""Stages: the parts of the training step, which can be compiled together or each on its own.

A stage is a pure function of some static arguments, followed by arrays that have a row for each lane or world. It is
given only what it needs. So a stage that is compiled on its own, such as the physics, is used again by any later
population that differs in other things, such as its programs.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.sharding import Mesh

from farl_jax.population.mesh import by_device
from farl_jax.tasks.batching import compiler_options

# For each stage. On a CPU compiled code holds memory maps, of which Linux allows a process 65,530.
MOST_KEPT = 8


class Stage:
    """`function` with its compiled forms. `donated` are the positions, among its arrays, of those that it consumes."""

    def __init__(self, function: Callable[..., Any], donated: tuple[int, ...], level: int | None) -> None:
        self.function, self._donated, self._level = function, donated, level
        self.jitted = functools.lru_cache(MOST_KEPT)(self._jit)

    def _jit(self, mesh: Mesh, *static: Hashable) -> Any:
        def on_devices(*rows: Any) -> Any:
            return by_device(mesh, functools.partial(self.function, *static), *rows)

        on_devices.__name__ = self.function.__name__
        return jax.jit(on_devices, donate_argnums=self._donated, compiler_options=compiler_options(self._level))


def stage(*donated: int, level: int | None = None) -> Callable[[Callable[..., Any]], Stage]:
    return lambda function: Stage(function, donated, level)


# Takes a stage and its static arguments, and returns a function of its arrays.
Binder = Callable[..., Callable[..., Any]]


def inline(stage: Stage, *static: Hashable) -> Callable[..., Any]:
    """Bind a stage for use inside a larger jitted function."""
    return functools.partial(stage.function, *static)


def apart(mesh: Mesh) -> Binder:
    """Bind stages so that each is a jitted function of its own, which the host calls."""
    return lambda stage, *static: stage.jitted(mesh, *static)
