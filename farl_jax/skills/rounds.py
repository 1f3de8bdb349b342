"""SEES's loop: execute, find each composite task's bottleneck, practise, register.

The ledger's fact `rounds` has a row for the policy after each round, from round 0. All else that a round needs is
derived from the seed and those rows, so resuming runs the last collection again.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.runs.arrays import save_arrays
from farl_jax.runs.entries import Refusal
from farl_jax.runs.ledger import Ledger
from farl_jax.skills import audit
from farl_jax.skills.adaptation import Adapted, adapt
from farl_jax.skills.bottlenecks import PracticeTask, Selection, chosen_stage, first_failures, practice_task
from farl_jax.skills.builder import Builder
from farl_jax.skills.execution import NONE, Execution, Executor, joined, rows_of
from farl_jax.skills.handoff import shaping_of, write_bottleneck
from farl_jax.skills.learner import AdapterPPO
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.pretraining import Pretrained
from farl_jax.skills.registry import Registry
from farl_jax.skills.settings import Budget

Sharing = Literal["family", "task"]
Row = dict[str, Any]


class _Use(enum.IntEnum):
    """Of the seed. No two share an episode."""

    COLLECTION = 0
    PRACTICE = 1
    HELD_OUT = 2


@dataclass(eq=False, kw_only=True)
class Evolution:
    """`search`, if there is one, runs the design search on a task file, in a folder."""

    benchmark: LoadedBenchmark
    pretrained: Pretrained
    plans: list[list[int]]
    families: list[str]
    builder: Builder
    checker: Checker
    ledger: Ledger
    budget: Budget
    learner: AdapterPPO
    selection: Selection
    sharing: Sharing
    seed: int
    search: Callable[[Path, Path], None] | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._definition, self._names = self.benchmark.definition, self.benchmark.definition.instructions
        self._owners = self.families if self.sharing == "family" else self._names
        stages = max(map(len, self.plans))
        self._executor = Executor(self.benchmark.env, self.pretrained.frozen, stages, self.budget.worlds)
        self._collection = functools.lru_cache(1)(self._collect)
        self._rows: list[Row] = self.ledger.metadata("rounds", [])
        self._registry = self._read(self._rows[-1]["registry"] if self._rows else {})

    def next_round(self) -> Row:
        """The round enters the ledger whole, or not at all."""
        number, steps = len(self._rows), self._executor.steps
        row: Row = {"round": number, "practice": [], "registry": {}, "predicates": {}, "refusals": []}
        if number:
            self._collection(number - 1)  # a resumed run makes it again, which is not counted
            steps, earlier = self._executor.steps, self._rows[-1]
            row |= {name: dict(earlier[name]) for name in ("registry", "predicates")}
            self._practise(row)
            self._registry = self._read(row["registry"])
        self.say(f"round {number}: executing the composite tasks")
        row["bottlenecks"] = self._bottlenecks(number)
        row |= self._audit(row)
        training = sum(lane["validation"][-1]["steps"] for lane in row["practice"])
        row |= {"training_steps": training, "env_steps": training + self._executor.steps - steps}
        self._rows.append(row)
        self.ledger.set_metadata("owners", self._owners)
        self.ledger.set_metadata("rounds", self._rows)
        return row

    def _read(self, files: dict[str, str]) -> Registry:
        return Registry.read(self.ledger.folder, self._owners, self.pretrained.base, files)

    def _key(self, use: _Use, number: int = 0) -> jax.Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), int(use)), number)

    def _execute(self, composites: Sequence[int], episodes: int, key: jax.Array) -> list[Execution]:
        plans = [plan + [NONE] * (self._executor.stages - len(plan)) for plan in (self.plans[i] for i in composites)]
        start_key, steps_key = jax.random.split(key)
        starts = self._executor.fresh_starts(start_key, len(plans) * episodes)
        every = self._executor.run(*self._registry.stacked(), np.repeat(plans, episodes, axis=0), starts, steps_key)
        return [rows_of(every, slice(i * episodes, (i + 1) * episodes)) for i in range(len(plans))]

    def _collect(self, number: int) -> dict[int, Execution]:
        seen = [i for i, composite in enumerate(self._definition.composites) if composite.seen]
        executions = self._execute(seen, self.budget.rollouts, self._key(_Use.COLLECTION, number))
        return dict(zip(seen, executions, strict=True))

    def _bottlenecks(self, number: int) -> list[Row]:
        rows, rng = [], np.random.default_rng([self.seed, number])
        for i, execution in self._collection(number).items():
            reached, failures = first_failures(execution)
            if (stage := chosen_stage(self.selection, reached, failures, rng)) is not None:
                atomic = self.plans[i][stage]
                where = {"composite": self._definition.composites[i].instruction, "stage": stage}
                what = {"task": self._names[atomic], "family": self.families[atomic]}
                rows.append(where | what | {"reached": reached.tolist(), "failures": failures.tolist()})
        return rows

    def _practise(self, row: Row) -> None:
        number, tasks = row["round"], self._tasks(row)
        if not tasks:
            return
        adapted = self._adapt(number, tasks)
        silent = [t for t in tasks if adapted.episodes[t.atomic] and not adapted.paid[t.atomic] and not t.shaping]
        for task in silent:
            file = write_bottleneck(self._folder(task), self.benchmark, task)
            self.say(f"round {number}: {self._names[task.atomic]!r} was never paid; `search` takes it as task={file}")
            if self.search:
                self.search(file, file.with_name("search"))
        if silent and self.search:
            adapted = self._adapt(number, tasks := list(map(self._with_shaping, tasks)))
        for owner, own in self._by_owner(tasks).items():
            if owner in adapted.accepted:
                row["registry"][owner] = f"adapters/round{number}-{self._owners.index(owner)}.npz"
                save_arrays(self.ledger.folder / row["registry"][owner], adapted.accepted[owner])
            row["practice"].append(self._practice_row(owner, own, adapted))

    def _tasks(self, row: Row) -> list[PracticeTask]:
        """Every bottleneck so far, from the states of the latest collection."""
        number, written, ages = row["round"], row["predicates"], dict[int, int]()
        for earlier in self._rows:
            for bottleneck in earlier["bottlenecks"]:
                ages.setdefault(self._names.index(bottleneck["task"]), number - 1 - earlier["round"])
        new = [atomic for atomic in ages if self._names[atomic] not in written]
        for atomic, found in zip(new, self.builder.predicates(new, number), strict=True):
            if isinstance(found, Refusal):
                row["refusals"].append({"task": self._names[atomic], "cause": found.cause})
                self.say(f"round {number}: {self._names[atomic]!r} has no predicate, and waits: {found.cause}")
            else:
                written[self._names[atomic]] = found.source
        execution, most = joined(list(self._collection(number - 1).values())), self.budget.validation_states
        tasks = [practice_task(execution, i, program, ages[i], most) for i, program in self._predicates(row).items()]
        return [self._with_shaping(task) for task in tasks if task]

    def _predicates(self, row: Row) -> dict[int, Program]:
        written = row["predicates"].items()
        return {self._names.index(name): self.checker.check(source, "predicate") for name, source in written}

    def _folder(self, task: PracticeTask) -> Path:
        return self.ledger.folder / "bottlenecks" / f"task{task.atomic}"

    def _with_shaping(self, task: PracticeTask) -> PracticeTask:
        run = self._folder(task) / "search"
        found = self.search and (run / "champion").is_dir()
        return dataclasses.replace(task, shaping=shaping_of(run, self.checker)) if found else task

    def _by_owner(self, tasks: Sequence[PracticeTask]) -> dict[str, list[PracticeTask]]:
        found = {owner: [task for task in tasks if self._owners[task.atomic] == owner] for owner in self._owners}
        return {owner: own for owner, own in found.items() if own}

    def _adapt(self, number: int, tasks: Sequence[PracticeTask]) -> Adapted:
        def say(text: str) -> None:
            self.say(f"round {number}: {text}")

        say(f"practising {'; '.join(self._names[task.atomic] for task in tasks)}")
        key, frames = self._key(_Use.PRACTICE, number), self.pretrained.frames
        return adapt(self._executor, self._registry, self._by_owner(tasks), frames, self.learner, self.budget, key, say)

    def _practice_row(self, owner: str, tasks: Sequence[PracticeTask], adapted: Adapted) -> Row:
        curve = adapted.curves[owner]
        return {
            "adapter": owner,
            "tasks": [
                {
                    "task": self._names[task.atomic],
                    "states": task.counts[0],
                    "episodes": int(adapted.episodes[task.atomic]),
                    "paid": int(adapted.paid[task.atomic]),
                    "shaped": task.shaping is not None,
                }
                for task in tasks
            ],
            "validation": [
                {"steps": steps, "success": success} for steps, success in zip(adapted.steps, curve, strict=False)
            ],
            "gain": max(curve[1:] or curve) - curve[0],
            "registered": owner in adapted.accepted,
        }

    def _audit(self, row: Row) -> Row:
        """On the same held-out starts in every round."""
        definition, key = self._definition, self._key(_Use.HELD_OUT)
        executions = self._execute(range(len(self.plans)), self.budget.held_out_episodes, key)
        every, lanes = joined(executions), [lane for own in [*self._rows, row] for lane in own["practice"]]
        practised = {self._names.index(task["task"]) for lane in lanes for task in lane["tasks"]}
        return audit.scores(definition, executions) | {
            "agreement": audit.agreement(definition, every, self._predicates(row)),
            "siblings": audit.siblings(
                definition, self._executor, self._registry, self.families, practised, every, key
            ),
        }
