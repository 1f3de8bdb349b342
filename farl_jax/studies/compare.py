"""The `compare` command: methods x repeats, each an ordinary search in a folder of its own."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Le, MaxLen, MinLen

from farl_jax.api.keys import RunKeys, Text, split_keys
from farl_jax.api.run import run_folder
from farl_jax.api.runtime import configure_jax
from farl_jax.api.search import search_from_keys
from farl_jax.api.search_inputs import GROUPS, SearchInputs, load_inputs
from farl_jax.console.printing import console, plain, say
from farl_jax.errors import UserError
from farl_jax.proposers.providers.settings import spending
from farl_jax.references import field_values
from farl_jax.report.best_so_far import plot
from farl_jax.report.comparison import markdown, rows, write_csv
from farl_jax.report.pages import COMPARISON, write_report
from farl_jax.runs.files import disk_errors, write_atomically
from farl_jax.runs.ledger import SUMMARY_FORMAT
from farl_jax.studies.finished import read_json, run_once

_ALL = ("farl", "r2e", "eureka", "limen", "revolve", "rf_agent", "independent", "native", "sparse")
_OWN_KEYS = ("methods", "repeats", "sparse", "out", "seed")
_STAMP = "compared.json"


@dataclass(frozen=True)
class CompareKeys(RunKeys):
    methods: Annotated[tuple[str, ...], MinLen(1)] = _ALL
    repeats: Annotated[int, Ge(1), Le(100)] = 3
    budget: str = "auto"
    proposer: Text | None = None
    llm: Text = "builtin"
    learners: Annotated[tuple[str, ...], MinLen(1)] | None = None
    hint: Annotated[str, MaxLen(4000)] = ""
    sparse: Text | None = None


def compare(given: Mapping[str, Any]) -> None:
    """Repeat after repeat, so that a comparison which is cut short is still even."""
    configure_jax(given.get("physics"))
    keys, _ = split_keys(CompareKeys, given, {group: GROUPS[group] for group in ("budget", "llm", "proposer")})
    if keys.sparse and "sparse" not in keys.methods:
        raise UserError("sparse=FILE needs the method `sparse` among the methods")
    if len({_name(method, 0) for method in keys.methods}) < len(set(keys.methods)):
        raise UserError("two of the methods have the same name; rename a file")
    shared, out = {key: value for key, value in given.items() if key not in _OWN_KEYS}, console()

    def keys_for(method: str, seed: int, folder: Path | None) -> dict[str, Any]:
        own = {"method.reward": keys.sparse} if method == "sparse" and keys.sparse else {}
        return shared | own | {"method": method, "seed": seed, "out": folder and folder / _name(method, seed)}

    checked = {method: load_inputs(keys_for(method, keys.seed + keys.repeats - 1, None)) for method in keys.methods}
    first = next(iter(checked.values()))
    folder, asking = run_folder(keys.out, first.task), [plan for plan in checked.values() if plan.llm]
    _hold_to_shared(folder, _stamp(first)["shared"])
    if limits := spending(asking[0].llm if asking else None):
        out.print(f"{len(asking) * keys.repeats} searches will ask the LLM{limits} each")
    results: dict[str, list[Any]] = {}
    for seed in range(keys.seed, keys.seed + keys.repeats):
        for method in checked:
            out.print(plain(f"\n{method}, repeat {seed - keys.seed + 1} of {keys.repeats}", "bold"))
            results.setdefault(method, []).append(_result(keys_for(method, seed, folder)))
            with disk_errors(folder):
                table = _write(folder, results, checked)
    say(f"\n{table}\nwrote report.html, compare.md, compare.csv and best_so_far.png in {folder}")


def _name(method: str, seed: int) -> str:
    """Of a search's folder. A method may be a file, or `package.module:Name`."""
    return f"{Path(method.rpartition(':')[2]).stem}-{seed}"


def _result(given: dict[str, Any]) -> Any:
    return run_once(given["out"] / _STAMP, _stamp(load_inputs(given)), lambda: search_from_keys(given))


def _stamp(plan: SearchInputs) -> Any:
    task = plan.task
    shared = {"task": task.digest, "access": task.interface.access, "physics": task.physics, "llm": plan.keys.llm}
    shared |= {"budget": plan.budget_name, "learners": repr(plan.keys.learners), "hint": plan.keys.hint}
    shared |= plan.proposer_settings
    own = (plan.budget, field_values(plan.method), plan.llm and plan.llm.stored())
    return {"shared": shared, "own": repr(own)}


def _hold_to_shared(folder: Path, shared: dict[str, str]) -> None:
    """Each search holds to its own settings. This keeps another comparison's table from being overwritten."""
    for path in sorted(folder.glob(f"*/{_STAMP}")):
        stored = (read_json(path) or {}).get("shared", {})
        if changed := [key for key, value in stored.items() if shared.get(key) != value]:
            raise UserError(f"{folder} holds a comparison with another {changed[0]}; choose another `out`")


def _write(folder: Path, results: dict[str, list[Any]], plans: dict[str, SearchInputs]) -> str:
    plan, proposers = next(iter(plans.values())), {method: plan.proposer_name for method, plan in plans.items()}
    proposer = next((name for name in proposers.values() if name != "none"), "none")
    caption = (
        f"{plan.task.name}, with access={plan.keys.access} and a budget of {plan.budget.steps:,} training steps "
        f"per search (budget={plan.budget_name}). Proposer: {proposer}."
    )
    table = rows(results, proposers)
    write_csv(folder / "compare.csv", table)
    text = markdown(table, f"{caption} Outcome: {plan.task.definition.outcome}.")
    (folder / "compare.md").write_text(text, encoding="utf-8")
    plot(folder / "best_so_far.png", results, caption, plan.task.definition.outcome)
    runs = {method: [_name(method, run["settings"]["seed"]) for run in own] for method, own in results.items()}
    about = {"task": plan.task.name, "caption": caption, "outcome": plan.task.definition.outcome}
    write_atomically(
        folder / COMPARISON,
        json.dumps({"format": SUMMARY_FORMAT, **about, "proposers": proposers, "runs": runs}).encode(),
    )
    write_report(folder)
    return text
