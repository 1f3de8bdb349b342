"""The `pretrain` command, and the keys that `evolve` shares with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farl_jax.cli.configs import changed, config_of
from farl_jax.cli.printing import say
from farl_jax.cli.runtime import set_up_jax
from farl_jax.cli.settings import Text, automatic_budget, field_names, split_keys
from farl_jax.records import validated
from farl_jax.skills.backbones import Architecture
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.settings import Budget
from farl_jax.skills.storage import cached_backbone
from farl_jax.tasks.loading import Engine

BUDGET_KEYS = field_names(Budget)


@dataclass(frozen=True)
class PretrainKeys:
    task: Text
    backbone: Architecture = "mlp"
    budget: str = "auto"
    physics: Engine = "auto"


def pretrain(**given: Any) -> None:
    set_up_jax(given.get("physics"))
    keys, nested = split_keys(PretrainKeys, given, {"budget": BUDGET_KEYS})
    budget = evolve_budget(automatic_budget(keys.physics) if keys.budget == "auto" else keys.budget, nested["budget"])
    path = cached_backbone(load_benchmark(keys.task, keys.physics), keys.backbone, budget.pretraining, say)
    say(f"`evolve` with the same keys will use {path}")


def evolve_budget(name: str, changes: Mapping[str, Any]) -> Budget:
    return validated(Budget, changed(config_of("budget", name, "auto", folder="evolve"), changes), "budget.")
