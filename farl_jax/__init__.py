"""Automated RL design in JAX.

The names below and `farl_jax.testing` are the public API, with `farl_jax.tasks` for task files and
`farl_jax.skills` for benchmark files. They load on first use, so that the worker that checks programs and `--help`
stay quick to start.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farl_jax.cli.search import search
    from farl_jax.cli.train import train
    from farl_jax.errors import RunError, UserError
    from farl_jax.programs.checker import load_program
    from farl_jax.programs.contract import ProgramError
    from farl_jax.programs.program import Program
    from farl_jax.runs.champion import load_policy
    from farl_jax.runs.result import Result
    from farl_jax.runs.wrapper import DesignWrapper
    from farl_jax.skills.registry import load_skills
    from farl_jax.tasks.loading import load_task
    from farl_jax.tasks.task import LoadedTask

_HOMES = {
    "DesignWrapper": "runs.wrapper",
    "LoadedTask": "tasks.task",
    "Program": "programs.program",
    "ProgramError": "programs.contract",
    "Result": "runs.result",
    "RunError": "errors",
    "UserError": "errors",
    "load_policy": "runs.champion",
    "load_program": "programs.checker",
    "load_skills": "skills.registry",
    "load_task": "tasks.loading",
    "search": "cli.search",
    "train": "cli.train",
}
__all__ = [
    "DesignWrapper",
    "LoadedTask",
    "Program",
    "ProgramError",
    "Result",
    "RunError",
    "UserError",
    "load_policy",
    "load_program",
    "load_skills",
    "load_task",
    "search",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
