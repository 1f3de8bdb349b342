"""Implements the `compare` command, which runs several methods on several seeds and tabulates their results.

Each pair of a method and a seed is an ordinary search in a folder of its own.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Ge, Le, MaxLen, MinLen

from farl_jax.api.keys import RunKeys, Text, split_keys
from farl_jax.api.resume import check_same_task
from farl_jax.api.run import run_folder
from farl_jax.api.runtime import configure_jax
from farl_jax.api.search import search_from_keys
from farl_jax.api.search_inputs import DOTTED_KEYS, SearchInputs, load_inputs
from farl_jax.console.printing import console, plain, say
from farl_jax.errors import UserError
from farl_jax.proposers.providers.settings import describe_limits
from farl_jax.references import field_values
from farl_jax.report.best_so_far import plot
from farl_jax.report.comparison import markdown, rows, write_csv
from farl_jax.report.pages import COMPARISON, write_report
from farl_jax.runs.files import disk_errors, write_atomically
from farl_jax.runs.ledger import SUMMARY_FORMAT
from farl_jax.studies.finished import read_json, run_once

_DEFAULT_METHODS = ("farl", "r2e", "eureka", "limen", "revolve", "rf_agent", "independent", "native", "sparse")
_COMPARE_ONLY_KEYS = ("methods", "repeats", "sparse", "out", "seed")  # These are not passed unchanged to the searches.
_STAMP = "compared.json"  # The stamp file in each search's folder; see `studies.finished`.


@dataclass(frozen=True)
class CompareKeys(RunKeys):
    """The keys of the `compare` command, which docs/commands.md describes."""

    methods: Annotated[tuple[str, ...], MinLen(1)] = _DEFAULT_METHODS
    repeats: Annotated[int, Ge(1), Le(100)] = 3
    budget: str = "auto"
    proposer: Text | None = None
    llm: Text = "builtin"
    learners: Annotated[tuple[str, ...], MinLen(1)] | None = None
    hint: Annotated[str, MaxLen(4000)] = ""
    sparse: Text | None = None


def compare(raw_keys: Mapping[str, Any]) -> None:
    """Run every method on every seed, and rewrite the table, the plot and the report after each search.

    All methods run on one seed before any runs on the next, so an interrupted comparison is still balanced.
    """
    configure_jax(raw_keys.get("physics"))
    keys, _ = split_keys(CompareKeys, raw_keys, {group: DOTTED_KEYS[group] for group in ("budget", "llm", "proposer")})
    if keys.sparse and "sparse" not in keys.methods:
        raise UserError("sparse=FILE needs the method `sparse` among the methods")
    if len({_folder_name(method, 0) for method in keys.methods}) < len(set(keys.methods)):
        raise UserError("two of the methods have the same name; rename a file")
    shared, terminal = {key: value for key, value in raw_keys.items() if key not in _COMPARE_ONLY_KEYS}, console()

    def keys_for(method: str, seed: int, folder: Path | None) -> dict[str, Any]:
        method_keys = {"method.reward": keys.sparse} if method == "sparse" and keys.sparse else {}
        return (
            shared
            | method_keys
            | {"method": method, "seed": seed, "out": folder and folder / _folder_name(method, seed)}
        )

    inputs_by_method = {
        method: load_inputs(keys_for(method, keys.seed + keys.repeats - 1, None)) for method in keys.methods
    }
    first = next(iter(inputs_by_method.values()))
    folder, using_llm = run_folder(keys.out, first.task), [inputs for inputs in inputs_by_method.values() if inputs.llm]
    _check_shared_settings(folder, first)
    if limits := describe_limits(using_llm[0].llm if using_llm else None):
        terminal.print(f"{len(using_llm) * keys.repeats} searches will ask the LLM{limits} each")
    results: dict[str, list[Any]] = {}
    for seed in range(keys.seed, keys.seed + keys.repeats):
        for method in inputs_by_method:
            terminal.print(plain(f"\n{method}, repeat {seed - keys.seed + 1} of {keys.repeats}", "bold"))
            results.setdefault(method, []).append(_search_once(keys_for(method, seed, folder)))
            with disk_errors(folder):
                table = _write_comparison(folder, results, inputs_by_method)
    say(f"\n{table}\nwrote report.html, compare.md, compare.csv and best_so_far.png in {folder}")


def _folder_name(method: str, seed: int) -> str:
    """Return the name of a search's folder. `method` may be a name, a file or `package.module:Name`."""
    return f"{Path(method.rpartition(':')[2]).stem}-{seed}"


def _search_once(search_keys: dict[str, Any]) -> Any:
    """Run a search unless it has already finished, and return the contents of its result.json."""
    return run_once(
        search_keys["out"] / _STAMP,
        _stamp(load_inputs(search_keys)),
        lambda: search_from_keys(search_keys, steerable=False),
    )


def _stamp(inputs: SearchInputs) -> Any:
    """Return the settings that identify a search: those `shared` by the whole comparison, and the search's `own`."""
    task = inputs.task
    shared = {"task": task.digest, "access": task.interface.access, "physics": task.physics, "llm": inputs.keys.llm}
    shared |= {"budget": inputs.budget_name, "learners": repr(inputs.keys.learners), "hint": inputs.keys.hint}
    shared |= inputs.proposer_settings
    specific = (inputs.budget, field_values(inputs.method), inputs.llm and inputs.llm.stored())
    return {"shared": shared, "own": repr(specific)}


def _check_shared_settings(folder: Path, inputs: SearchInputs) -> None:
    """Refuse a folder that holds a comparison with other shared settings, whose table would be overwritten.

    Each search checks its own settings when it resumes, but that misses a comparison of different methods or seeds.
    """
    shared = _stamp(inputs)["shared"]
    for path in sorted(folder.glob(f"*/{_STAMP}")):
        stored = (read_json(path) or {}).get("shared", {})
        if changed := [key for key, value in stored.items() if key != "task" and shared.get(key) != value]:
            raise UserError(f"{folder} holds a comparison with another {changed[0]}; choose another `out`")
        check_same_task(path.parent, inputs.task)


def _write_comparison(folder: Path, results: dict[str, list[Any]], inputs_by_method: dict[str, SearchInputs]) -> str:
    """Write the comparison's CSV, Markdown table, plot, summary and report, and return the Markdown."""
    inputs, proposers = (
        next(iter(inputs_by_method.values())),
        {method: inputs.proposer_name for method, inputs in inputs_by_method.items()},
    )
    proposer = next((name for name in proposers.values() if name != "none"), "none")
    caption = (
        f"{inputs.task.name}, with access={inputs.keys.access} and a budget of {inputs.budget.steps:,} training steps "
        f"per search (budget={inputs.budget_name}). Proposer: {proposer}."
    )
    table = rows(results, proposers)
    write_csv(folder / "compare.csv", table)
    text = markdown(table, f"{caption} Outcome: {inputs.task.definition.outcome}.")
    (folder / "compare.md").write_text(text, encoding="utf-8")
    plot(folder / "best_so_far.png", results, caption, inputs.task.definition.outcome)
    runs = {
        method: [_folder_name(method, run["settings"]["seed"]) for run in method_results]
        for method, method_results in results.items()
    }
    header = {"task": inputs.task.name, "caption": caption, "outcome": inputs.task.definition.outcome}
    write_atomically(
        folder / COMPARISON,
        json.dumps({"format": SUMMARY_FORMAT, **header, "proposers": proposers, "runs": runs}).encode(),
    )
    write_report(folder)
    return text
