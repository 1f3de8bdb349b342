"""Implements the `pretrain` command, and defines the keys and the budget loading that `evolve` shares with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farl_jax.api.budgets import automatic_budget
from farl_jax.api.configs import load_config, with_changes
from farl_jax.api.keys import Text, field_names, split_keys
from farl_jax.api.runtime import configure_jax
from farl_jax.console.printing import say
from farl_jax.errors import UserError
from farl_jax.records import validated
from farl_jax.skills.backbones import choose_backbone
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.settings import Budget
from farl_jax.skills.storage import cache_path, pretrained_backbone
from farl_jax.tasks.loading import Engine

BUDGET_KEYS = field_names(Budget)


@dataclass(frozen=True)
class PretrainKeys:
    """The keys of the `pretrain` command. `evolve` takes them too."""

    task: Text
    backbone: Any = "auto"
    budget: str = "auto"
    physics: Engine = "auto"


def pretrain(raw_keys: Mapping[str, Any]) -> None:
    """Pretrain a built-in backbone on a benchmark and cache it for `evolve`, unless it is cached already."""
    configure_jax(raw_keys.get("physics"))
    keys, nested = split_keys(PretrainKeys, raw_keys, {"budget": BUDGET_KEYS})
    budget = evolve_budget(automatic_budget(keys.physics) if keys.budget == "auto" else keys.budget, nested["budget"])
    benchmark = load_benchmark(keys.task, keys.physics)
    if not isinstance(backbone := choose_backbone(keys.backbone, benchmark.definition)[1], str):
        raise UserError("only a built-in backbone is cached; `evolve` pretrains your own as part of each run")
    pretrained_backbone(benchmark, backbone, budget.pretraining, say)
    say(f"`evolve` with the same keys will use {cache_path(benchmark, backbone, budget.pretraining)}")


def evolve_budget(name: str, changes: Mapping[str, Any]) -> Budget:
    """Load a SEES budget from `experiments/evolve` or from a file, and apply the `budget.KEY` changes."""
    return validated(Budget, with_changes(load_config("budget", name, "auto", folder="evolve"), changes), "budget.")
