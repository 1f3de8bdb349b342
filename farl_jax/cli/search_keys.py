"""From a search's keys to its task, budget, method and proposer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farl_jax.cli import methods
from farl_jax.cli.run import (
    Earlier,
    earlier_run,
    task_for,
)
from farl_jax.cli.runtime import set_up_jax
from farl_jax.cli.settings import SearchKeys, automatic_budget, field_names, load_budget, split_keys
from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.methods.farl.inheritance import Inheritance, read_inheritance
from farl_jax.methods.farl.turn import Mechanisms
from farl_jax.methods.plan import Budget
from farl_jax.programs.source import read_source
from farl_jax.proposers.providers.settings import LlmSettings, llm_settings, proposer_name
from farl_jax.tasks.task import LoadedTask

GROUPS = {"budget": field_names(Budget), "llm": field_names(LlmSettings), "method": methods.METHOD_KEYS}


@dataclass(frozen=True)
class Search:
    """A search's keys, checked as far as that takes no probe. `reward` is a control's, which needs no `llm`."""

    keys: SearchKeys
    earlier: Earlier
    task: LoadedTask
    budget_name: str
    budget: Budget
    choice: methods.Choice
    learners: tuple[Learner, ...]
    llm: LlmSettings | None
    sources: dict[str, str]
    inheritance: Inheritance
    reward: str | None

    @property
    def proposer(self) -> str:
        return "none" if self.reward else proposer_name(self.keys.llm, self.llm)


def prepared(given: dict[str, Any]) -> Search:
    set_up_jax(given.get("physics"))
    keys, nested = split_keys(SearchKeys, given, GROUPS)
    earlier, llm = earlier_run(keys.out), llm_settings(keys.llm, nested["llm"])
    sources, task = {path: read_source(path) for path in keys.start}, task_for(keys, earlier)
    stored_budget = earlier.settings.get("budget", {}).get("name", automatic_budget(task.physics))
    name = stored_budget if keys.budget == "auto" else keys.budget
    budget = load_budget(name, nested["budget"], task.interface)
    choice = methods.load_method(keys.method, nested["method"], budget)
    learners, reward = methods.permitted_learners(keys, budget, choice, task.interface.actions), None
    if keys.memory and not isinstance(choice, Mechanisms):
        raise UserError(f"method={keys.method} has no memory; leave `memory` out, or use method=farl")
    if isinstance(choice, methods.Control):
        if keys.start:
            raise UserError(f"method={keys.method} trains one reward and takes no `start`; use `train` for your own")
        reward, llm = methods.control_reward(choice, keys.task), None
    # The first wave stores what is inherited, so a resumed run does not need the other folder.
    inherits = keys.memory is not None and not earlier.waves
    inheritance = read_inheritance(Path(str(keys.memory)).expanduser(), keys.access) if inherits else Inheritance()
    return Search(keys, earlier, task, name, budget, choice, learners, llm, sources, inheritance, reward)
