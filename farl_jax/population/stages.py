"""Defines stages: the parts of the training step, which can be compiled together or each on its own.

A stage is a pure function of some static arguments, followed by arrays that have a row for each lane or environment. It
is given only what it needs. So a stage that is compiled on its own, such as the physics, is reused by any later
population that differs only in other things, such as its programs.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.sharding import Mesh

from farl_jax.population.mesh import map_over_devices
from farl_jax.tasks.batching import compiler_options

# The number of jitted versions that each stage caches. There is a limit because on a CPU compiled code holds memory
# maps, and Linux allows a process only 65,530 of them.
MAX_CACHED_VERSIONS = 8


class Stage:
    """A stage's function, with a cache of its jitted versions.

    Attributes:
        function: The plain function, which takes the static arguments and then one device's arrays.
        jitted: Maps `(mesh, *static)` to a jitted function of the arrays, which runs on every device of the mesh.
    """

    def __init__(self, function: Callable[..., Any], donated: tuple[int, ...], level: int | None) -> None:
        self.function, self._donated, self._level = function, donated, level
        self.jitted = functools.lru_cache(MAX_CACHED_VERSIONS)(self._jit)

    def _jit(self, mesh: Mesh, *static: Hashable) -> Any:
        def on_devices(*rows: Any) -> Any:
            return map_over_devices(mesh, functools.partial(self.function, *static), *rows)

        on_devices.__name__ = self.function.__name__
        return jax.jit(on_devices, donate_argnums=self._donated, compiler_options=compiler_options(self._level))


def stage(*donated: int, level: int | None = None) -> Callable[[Callable[..., Any]], Stage]:
    """Return a decorator that turns a function into a `Stage`.

    Args:
        *donated: The positions of the arguments whose buffers the jitted stage may reuse, not counting static ones.
        level: LLVM's optimisation level on a CPU, such as `RUN_ONCE_LEVEL`, or None for the default.
    """
    return lambda function: Stage(function, donated, level)


# A binder takes a stage and its static arguments, and returns a function of the stage's arrays.
Binder = Callable[..., Callable[..., Any]]


def inline(stage: Stage, *static: Hashable) -> Callable[..., Any]:
    """Bind a stage's static arguments without jitting it, for use inside a larger jitted function."""
    return functools.partial(stage.function, *static)


def jit_separately(mesh: Mesh) -> Binder:
    """Return a binder that jits each stage separately, for the host to call."""
    return lambda stage, *static: stage.jitted(mesh, *static)
