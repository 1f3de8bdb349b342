"""Automated RL design in JAX.

The public API is the names below, and those that `farl_jax.tasks`, `testing`, `learners`, `methods`, `proposers` and
`skills` list in `__all__`. These load on first use, so that `--help` and the worker that checks programs start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from farl_jax.api.evaluate import evaluate
    from farl_jax.api.evolve import evolve
    from farl_jax.api.runtime import configure_jax
    from farl_jax.api.search import search
    from farl_jax.api.train import train
    from farl_jax.api.trainer import PopulationState, PopulationTrainer, StepMetrics
    from farl_jax.errors import RunError, UserError
    from farl_jax.methods.budget import Budget, FinalTraining, Rung
    from farl_jax.methods.callbacks import Callback
    from farl_jax.population.policy import TrainedPolicy
    from farl_jax.programs.checker import load_program
    from farl_jax.programs.contract import ProgramError
    from farl_jax.programs.program import Program
    from farl_jax.runs.champion import load_policy
    from farl_jax.runs.result import Result
    from farl_jax.runs.task_env import make_env
    from farl_jax.runs.wrapper import DesignWrapper
    from farl_jax.skills.trained_policy import load_skills
    from farl_jax.tasks.loading import load_task
    from farl_jax.tasks.task import LoadedTask

_HOMES = {
    "Budget": "methods.budget",
    "Callback": "methods.callbacks",
    "DesignWrapper": "runs.wrapper",
    "LoadedTask": "tasks.task",
    "PopulationState": "api.trainer",
    "PopulationTrainer": "api.trainer",
    "Program": "programs.program",
    "ProgramError": "programs.contract",
    "Result": "runs.result",
    "RunError": "errors",
    "FinalTraining": "methods.budget",
    "Rung": "methods.budget",
    "StepMetrics": "api.trainer",
    "TrainedPolicy": "population.policy",
    "UserError": "errors",
    "configure_jax": "api.runtime",
    "evaluate": "api.evaluate",
    "evolve": "api.evolve",
    "load_policy": "runs.champion",
    "load_program": "programs.checker",
    "load_skills": "skills.trained_policy",
    "load_task": "tasks.loading",
    "make_env": "runs.task_env",
    "search": "api.search",
    "train": "api.train",
}
__all__ = [
    "Budget",
    "Callback",
    "DesignWrapper",
    "FinalTraining",
    "LoadedTask",
    "PopulationState",
    "PopulationTrainer",
    "Program",
    "ProgramError",
    "Result",
    "RunError",
    "Rung",
    "StepMetrics",
    "TrainedPolicy",
    "UserError",
    "configure_jax",
    "evaluate",
    "evolve",
    "load_policy",
    "load_program",
    "load_skills",
    "load_task",
    "make_env",
    "search",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
