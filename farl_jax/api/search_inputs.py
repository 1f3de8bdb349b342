"""Turns a search's keys into its task, budget, method, learners and proposer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from farl_jax.api.budgets import BUDGET_KEYS, PRESET_DIGEST, automatic_budget, budget_as_dict, load_run_budget
from farl_jax.api.keys import SearchKeys, field_names, split_keys
from farl_jax.api.methods import METHOD_KEYS, load_method, permitted_learners
from farl_jax.api.run import EarlierRun, earlier_run, load_run_task
from farl_jax.errors import UserError
from farl_jax.learners import Learner, find_learner
from farl_jax.methods.budget import Budget
from farl_jax.methods.method import Capabilities, Method
from farl_jax.programs.functions import label_of
from farl_jax.programs.source import read_source
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.proposer import Proposer
from farl_jax.proposers.providers.settings import LlmSettings, llm_name, llm_settings, proposer_name
from farl_jax.references import instantiate, reference_to, to_json
from farl_jax.tasks.task import LoadedTask

# The prefixes of a search's dotted keys, each with the names that may follow it.
DOTTED_KEYS = {"budget": BUDGET_KEYS, "llm": field_names(LlmSettings), "method": METHOD_KEYS, "proposer": []}
CUSTOM_BUDGET = "custom"  # The name under which a run stores a budget that was given as an object.


@dataclass(frozen=True)
class SearchInputs:
    """A search's keys, loaded and checked as far as that is possible before the task is probed.

    Attributes:
        preset_digest: The digest of the bundled budget that the run began with, or None if there is none.
        llm: The LLM's settings, or None if the search asks no LLM.
        proposer: The proposer to use if there is no LLM.
        proposer_settings: The reference and arguments of a user's own proposer, which the run stores. Otherwise empty.
        starts: For each of the `start` programs, its label, and its source or its function.
        steerable: Whether a resumed search takes a new hint, further programs and lower limits.
    """

    keys: SearchKeys
    earlier: EarlierRun
    task: LoadedTask
    budget_name: str
    budget: Budget
    preset_digest: str | None
    method_name: str
    method: Method
    capabilities: Capabilities
    learners: tuple[Learner, ...]
    llm: LlmSettings | None
    proposer: Proposer
    proposer_settings: dict[str, Any]
    starts: list[tuple[str, Any]]
    steerable: bool

    @property
    def proposer_name(self) -> str:
        """The name of the proposer or LLM as it is shown to the user, or `none` if the method uses no proposer."""
        if not self.capabilities.proposer:
            return "none"
        return self.proposer_settings.get("proposer") or proposer_name(llm_name(self.keys.llm), self.llm)

    @property
    def memory(self) -> Path | None:
        """The folder of the run whose scientific memory this search inherits, or None.

        It is None for a resumed run, because the first wave has stored what was inherited.
        """
        return Path(self.keys.memory).expanduser() if self.keys.memory and not self.earlier.waves else None

    def stored_settings(self) -> dict[str, Any]:
        """Return the part of the run's settings that is known before the method starts."""
        return {
            "llm": None if self.proposer_settings else llm_name(self.keys.llm),
            "llm_settings": self.llm.stored() if self.llm else {},
            **self.proposer_settings,
            "budget": {"name": self.budget_name, **budget_as_dict(self.budget)},
            PRESET_DIGEST: self.preset_digest,
            "learners": {learner.name: learner.hyperparameters() for learner in self.learners},
            "hint": self.keys.hint,
            "memory": self.keys.memory,
            **({} if self.keys.controllers else {"controllers": False}),
        }


def load_inputs(raw_keys: Mapping[str, Any], steerable: bool = False) -> SearchInputs:
    """Check a search's keys and load what they name. Nothing is trained or written."""
    keys, nested = split_keys(SearchKeys, raw_keys, DOTTED_KEYS)
    earlier, llm = earlier_run(keys.out), llm_settings(keys.llm, nested["llm"])
    if keys.finish and not steerable:
        raise UserError("finish=true is for a single search; a comparison needs searches that use their whole budget")
    if keys.finish and not earlier.waves:
        where = f"{keys.out} holds no finished wave" if keys.out else "no `out` is given"
        raise UserError(f"finish=true ends an earlier search with its leader, but {where}")
    if steerable and earlier.waves and not keys.hint:
        keys = replace(keys, hint=earlier.settings.get("hint", ""))
    proposer, proposer_settings = _load_proposer(keys, nested["proposer"])
    starts = [(label_of(start), read_source(start) if isinstance(start, str) else start) for start in keys.start]
    task, budget_source = load_run_task(keys, earlier), keys.budget
    if budget_source == "auto":
        budget_source = earlier.settings.get("budget", {}).get("name", automatic_budget(task.physics))
        if budget_source == CUSTOM_BUDGET:
            raise UserError(f"{keys.out} holds a run whose budget was given as an object; pass that budget again")
    learner_names = [find_learner(learner).name for learner in keys.learners or ()]
    stored = earlier.settings if earlier.waves else {}
    budget, preset_digest = load_run_budget(budget_source, nested["budget"], task, learner_names, stored)
    if budget.learners and "populations" not in nested["budget"]:
        # Such a budget has room in a wave for its own learners only, and the user may have named more.
        budget = replace(budget, populations=max(budget.populations, len(set(learner_names))))
    method_name, method = load_method(keys.method, nested["method"], budget, keys.task)
    capabilities = getattr(method, "capabilities", Capabilities())
    if keys.memory and not capabilities.memory:
        raise UserError(f"method={method_name} has no memory; leave `memory` out, or use method=farl")
    if keys.start and not capabilities.start:
        raise UserError(f"method={method_name} takes no `start`; use `train` for your own programs")
    return SearchInputs(
        keys=keys,
        earlier=earlier,
        task=task,
        budget_name=budget_source if isinstance(budget_source, str) else CUSTOM_BUDGET,
        budget=budget,
        preset_digest=preset_digest,
        method_name=method_name,
        method=method,
        capabilities=capabilities,
        learners=permitted_learners(keys.learners, method_name, capabilities.several_learners, budget, task.interface),
        llm=llm if capabilities.proposer else None,
        proposer=proposer,
        proposer_settings=proposer_settings,
        starts=starts,
        steerable=steerable,
    )


def _load_proposer(keys: SearchKeys, changes: dict[str, Any]) -> tuple[Proposer, dict[str, Any]]:
    """Return the proposer, and the settings that the run stores to identify it."""
    if keys.proposer is None:
        if changes:
            raise UserError(f"proposer.{next(iter(changes))} needs proposer=package.module:Name")
        return BuiltinProposer(), {}
    if keys.llm != "builtin":
        raise UserError("give either `proposer` or `llm`, since each says who writes the designs")
    proposer = instantiate(keys.proposer, changes, "proposer", ("propose",))
    if not (hasattr(proposer, "diagnose") and hasattr(proposer, "repairs")):
        raise UserError(
            "a proposer needs `diagnose` and `repairs`; inherit from farl_jax.proposers.Proposer for defaults"
        )
    return proposer, {"proposer": reference_to(type(proposer)), "proposer_settings": to_json(changes)}
