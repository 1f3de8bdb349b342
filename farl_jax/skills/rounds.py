"""The main loop of SEES: execute the composite tasks, find their bottlenecks, practise, and register adapters.

`evolve` calls `Evolution.next_round` once per round. The ledger's metadata `rounds` has a row for the policy after each
round, where round 0 is the pretrained policy; docs/sees.md lists its keys. Everything else that a round needs is
derived from the seed and those rows, so a resumed run collects the last round's episodes again.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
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
from farl_jax.skills.bottlenecks import PracticeTask, Selection, chosen_stage, confirmed, first_failures, practice_task
from farl_jax.skills.builder import Builder
from farl_jax.skills.execution import NO_STAGE, Execution, Executor, concatenate_trees, rows_of
from farl_jax.skills.handoff import shaping_of, write_bottleneck
from farl_jax.skills.learner import PracticeSettings
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.pretraining import Pretrained
from farl_jax.skills.registry import Registry
from farl_jax.skills.settings import Budget

Sharing = Literal["family", "task"]  # Whether each family or each atomic task has an adapter of its own.
Row = dict[str, Any]


class _Stream(enum.IntEnum):
    """The independent random streams that are derived from the run's seed, so that no two share an episode."""

    COLLECTION = 0
    PRACTICE = 1
    HELD_OUT = 2


@dataclass(eq=False, kw_only=True)
class Evolution:
    """One SEES run. It resumes after the last round that its ledger holds.

    Attributes:
        benchmark: The benchmark.
        pretrained: The pretrained policy and its demonstrations.
        plans: The atomic tasks that the builder planned for each composite task.
        families: The family of each atomic task.
        builder: The writer of success predicates.
        checker: The checker of predicates and shaping rewards.
        ledger: The run's ledger.
        budget: The amount of work in each round.
        learner: The learner that trains the adapters.
        selection: The rule that chooses which stage of a composite task to practise.
        sharing: Whether an adapter's owner is a family or a single atomic task.
        seed: The run's seed.
        search: A function `search(task_file, out_folder)` that runs the design search on a bottleneck whose practice
            earned no reward, or None to run no such search.
        say: A function that is called with progress messages.
    """

    benchmark: LoadedBenchmark
    pretrained: Pretrained
    plans: list[list[int]]
    families: list[str]
    builder: Builder
    checker: Checker
    ledger: Ledger
    budget: Budget
    learner: PracticeSettings
    selection: Selection
    sharing: Sharing
    seed: int
    search: Callable[[Path, Path], None] | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._definition, self._task_names = self.benchmark.definition, self.benchmark.definition.instructions
        self._owners = self.families if self.sharing == "family" else self._task_names
        stages = max(map(len, self.plans))
        self._executor = Executor(self.benchmark.env, self.pretrained.frozen, stages, self.budget.worlds)
        self._scorer = dataclasses.replace(self._executor)  # It counts its own steps, and has the held-out wordings.
        if (held_out := self.pretrained.held_out_wordings) is not None:
            self._scorer.frozen = dataclasses.replace(self.pretrained.frozen, wordings=held_out)
        self._collection = functools.lru_cache(1)(self._collect)
        self._rows: list[Row] = self.ledger.metadata("rounds", [])
        self._registry = self._read_registry(self._rows[-1]["registry"] if self._rows else {})

    def next_round(self) -> Row:
        """Run the next round and return its row, which enters the ledger whole or not at all.

        A round practises the bottlenecks that earlier rounds found, if any, and then finds its own and scores the
        policy.
        """
        round_number, steps_before = len(self._rows), self._executed_steps()
        row: Row = {"round": round_number, "practice": [], "registry": {}, "predicates": {}, "refusals": []}
        if round_number:
            # A resumed run has to collect the previous round's episodes again. Those steps are not counted.
            self._collection(round_number - 1)
            steps_before, previous = self._executed_steps(), self._rows[-1]
            row |= {name: dict(previous[name]) for name in ("registry", "predicates")}
        self._write_predicates(row)
        if round_number:
            self._practise(row)
            self._registry = self._read_registry(row["registry"])
        self.say(f"round {round_number}: executing the composite tasks")
        row["bottlenecks"] = self._bottlenecks(round_number, self._predicates(row))
        row |= self._audit(row)
        training_steps = sum(practice["validation"][-1]["steps"] for practice in row["practice"])
        row |= {"training_steps": training_steps, "env_steps": training_steps + self._executed_steps() - steps_before}
        self._rows.append(row)
        self.ledger.set_metadata("owners", self._owners)
        self.ledger.set_metadata("rounds", self._rows)
        return row

    def _executed_steps(self) -> int:
        return self._executor.steps + self._scorer.steps

    def _read_registry(self, files: dict[str, str]) -> Registry:
        return Registry.read(self.ledger.folder, self._owners, self.pretrained.base, files)

    def _key(self, stream: _Stream, round_number: int = 0) -> jax.Array:
        return jax.random.fold_in(jax.random.fold_in(jax.random.key(self.seed), int(stream)), round_number)

    def _execute(self, executor: Executor, composites: Sequence[int], episodes: int, key: jax.Array) -> list[Execution]:
        """Execute each of `composites` for `episodes` episodes from fresh starts, with the adapters in use."""
        plans = [plan + [NO_STAGE] * (executor.stages - len(plan)) for plan in (self.plans[i] for i in composites)]
        start_key, steps_key = jax.random.split(key)
        starts = executor.fresh_starts(start_key, len(plans) * episodes)
        combined = executor.run(*self._registry.stacked(), np.repeat(plans, episodes, axis=0), starts, steps_key)
        return [rows_of(combined, slice(i * episodes, (i + 1) * episodes)) for i in range(len(plans))]

    def _collect(self, round_number: int) -> dict[int, Execution]:
        """Execute the seen composite tasks, and return each one's episodes by its index.

        Callers use `_collection`, which caches the latest result.
        """
        seen = [i for i, composite in enumerate(self._definition.composites) if composite.seen]
        executions = self._execute(
            self._executor, seen, self.budget.rollouts, self._key(_Stream.COLLECTION, round_number)
        )
        return dict(zip(seen, executions, strict=True))

    def _bottlenecks(self, round_number: int, predicates: Mapping[int, Program]) -> list[Row]:
        """Return a row with the chosen stage of each seen composite task that failed in this round's episodes."""
        rows, rng = [], np.random.default_rng([self.seed, round_number])
        for i, execution in self._collection(round_number).items():
            reached, failures = first_failures(confirmed(execution, predicates))
            if (stage := chosen_stage(self.selection, reached, failures, rng)) is not None:
                atomic = self.plans[i][stage]
                location = {"composite": self._definition.composites[i].instruction, "stage": stage}
                task = {"task": self._task_names[atomic], "family": self.families[atomic]}
                rows.append(location | task | {"reached": reached.tolist(), "failures": failures.tolist()})
        return rows

    def _practise(self, row: Row) -> None:
        """Practise the bottlenecks, save the adapters that improved, and record both in `row`.

        A bottleneck that earns no reward is written out as a task file. If there is a `search`, it looks for a shaping
        reward for that task, and the round's practice is run again with it.
        """
        round_number, tasks = row["round"], self._practice_tasks(row)
        if not tasks:
            return
        adapted = self._adapt(round_number, tasks)
        unrewarded = [
            t for t in tasks if adapted.episodes[t.atomic] and not adapted.succeeded[t.atomic] and not t.shaping
        ]
        for task in unrewarded:
            file = write_bottleneck(self._folder(task), self.benchmark, task)
            self.say(
                f"round {round_number}: {self._task_names[task.atomic]!r} never earned a reward; "
                f"`search` takes it as task={file}"
            )
            if self.search:
                self.search(file, file.with_name("search"))
        if unrewarded and self.search:
            adapted = self._adapt(round_number, tasks := list(map(self._with_shaping, tasks)))
        for owner, owner_tasks in self._by_owner(tasks).items():
            if owner in adapted.accepted:
                row["registry"][owner] = f"adapters/round{round_number}-{self._owners.index(owner)}.npz"
                save_arrays(self.ledger.folder / row["registry"][owner], adapted.accepted[owner])
            row["practice"].append(self._practice_row(owner, owner_tasks, adapted))

    def _practice_tasks(self, row: Row) -> list[PracticeTask]:
        """Return a practice task for every bottleneck so far, with start states from the previous round's episodes.

        A bottleneck with no predicate, or with too few start states, is left out.
        """
        ages, predicates = dict[int, int](), self._predicates(row)
        for earlier in self._rows:
            for bottleneck in earlier["bottlenecks"]:
                ages.setdefault(self._task_names.index(bottleneck["task"]), row["round"] - 1 - earlier["round"])
        execution = confirmed(concatenate_trees(list(self._collection(row["round"] - 1).values())), predicates)
        tasks = [
            practice_task(execution, atomic, predicates[atomic], age, self.budget.validation_states)
            for atomic, age in ages.items()
            if atomic in predicates
        ]
        return [self._with_shaping(task) for task in tasks if task]

    def _write_predicates(self, row: Row) -> None:
        """Ask the builder for the predicates that the seen plans' tasks lack, and record its answers in `row`."""
        composites = zip(self._definition.composites, self.plans, strict=True)
        planned = sorted({atomic for composite, plan in composites if composite.seen for atomic in plan})
        missing = [atomic for atomic in planned if self._task_names[atomic] not in row["predicates"]]
        for atomic, predicate in zip(missing, self.builder.predicates(missing, row["round"]), strict=True):
            name = self._task_names[atomic]
            if isinstance(predicate, Refusal):
                row["refusals"].append({"task": name, "cause": predicate.cause})
                self.say(f"round {row['round']}: {name!r} has no predicate, so it is not practised: {predicate.cause}")
            else:
                row["predicates"][name] = predicate.source

    def _predicates(self, row: Row) -> dict[int, Program]:
        """Return the predicates whose sources are in `row` as checked programs, by atomic task."""
        sources = row["predicates"].items()
        self.checker.stored.update(row["predicates"].values())
        return {self._task_names.index(name): self.checker.check(source, "predicate") for name, source in sources}

    def _folder(self, task: PracticeTask) -> Path:
        return self.ledger.folder / "bottlenecks" / f"task{task.atomic}"

    def _with_shaping(self, task: PracticeTask) -> PracticeTask:
        """Return the task with the reward of its design search's champion as shaping, if there is one."""
        run = self._folder(task) / "search"
        has_champion = self.search and (run / "champion").is_dir()
        return dataclasses.replace(task, shaping=shaping_of(run, self.checker)) if has_champion else task

    def _by_owner(self, tasks: Sequence[PracticeTask]) -> dict[str, list[PracticeTask]]:
        """Group tasks by the owner of their adapter, leaving out the owners that have none."""
        grouped = {owner: [task for task in tasks if self._owners[task.atomic] == owner] for owner in self._owners}
        return {owner: owner_tasks for owner, owner_tasks in grouped.items() if owner_tasks}

    def _adapt(self, round_number: int, tasks: Sequence[PracticeTask]) -> Adapted:
        def say(text: str) -> None:
            self.say(f"round {round_number}: {text}")

        say(f"practising {'; '.join(self._task_names[task.atomic] for task in tasks)}")
        key, frames = self._key(_Stream.PRACTICE, round_number), self.pretrained.frames
        return adapt(self._executor, self._registry, self._by_owner(tasks), frames, self.learner, self.budget, key, say)

    def _practice_row(self, owner: str, tasks: Sequence[PracticeTask], adapted: Adapted) -> Row:
        """Return one adapter's entry in a round's `practice` list."""
        curve = adapted.curves[owner]
        return {
            "adapter": owner,
            "tasks": [
                {
                    "task": self._task_names[task.atomic],
                    "states": task.counts[0],
                    "episodes": int(adapted.episodes[task.atomic]),
                    "paid": int(adapted.succeeded[task.atomic]),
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
        """Score the policy with the benchmark's own predicates, on the same held-out starts and wordings each round."""
        definition, key = self._definition, self._key(_Stream.HELD_OUT)
        executions = self._execute(self._scorer, range(len(self.plans)), self.budget.held_out_episodes, key)
        combined, practices = (
            concatenate_trees(executions),
            [practice for round_row in [*self._rows, row] for practice in round_row["practice"]],
        )
        practised = {self._task_names.index(task["task"]) for practice in practices for task in practice["tasks"]}
        predicates = self._predicates(row)
        return audit.scores(definition, [confirmed(execution, predicates) for execution in executions]) | {
            "agreement": audit.agreement(definition, combined, predicates),
            "siblings": audit.siblings(
                definition, self._scorer, self._registry, self.families, practised, combined, key
            ),
        }
