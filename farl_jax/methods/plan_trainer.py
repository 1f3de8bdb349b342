"""Turns one plan into trained and scored entries. The host loop does this for each wave and for the final training."""

import dataclasses
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from farl_jax.designs.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.designs.results import Checkpoint, Score
from farl_jax.methods.callbacks import Callback, LiveCurves
from farl_jax.methods.plan import BEST_EPISODES, Plan
from farl_jax.population import copying
from farl_jax.population.cluster import train_shared
from farl_jax.population.evaluation import EvaluationSpec, score_policies
from farl_jax.population.layout import EngineSettings
from farl_jax.population.policy import Actor, Policy
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.wave import Wave
from farl_jax.programs.checker import Checker
from farl_jax.programs.program import Program
from farl_jax.programs.source import program_id
from farl_jax.runs.cost import Clock
from farl_jax.runs.entries import CONTROLLER, FINAL, Entry, LaneEntry
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.learner_states import save_learner_state
from farl_jax.runs.ledger import Ledger
from farl_jax.runs.policies import load_relay_sources, policies_of, save_policies
from farl_jax.runs.snapshots import folder_of, load_snapshots, missing_snapshots, save_snapshots
from farl_jax.tasks.rollouts import Rollouts, Stream
from farl_jax.tasks.task import LoadedTask


class Played(NamedTuple):
    """A policy, with its score and its recorded episodes."""

    policy: Policy
    score: Score
    rollouts: Rollouts


@dataclass(frozen=True)
class PlanTrainer:
    """Trains and scores plans on one task, and keeps their policies and snapshots in the run's folder.

    Attributes:
        task: The task on which all lanes train.
        ledger: The run's record.
        checker: Checks and traces programs.
        clock: Measures the run's time.
        callback: Receives the run's progress.
        seed: The run's seed, from which the evaluation episodes are drawn.
        settings: How the engine batches and pads lanes.
        initial: A state from whose networks every lane starts, or None.
        allows_controllers: If false, a lane whose policy copies its input gets the status `controller`.
    """

    task: LoadedTask
    ledger: Ledger
    checker: Checker
    clock: Clock
    callback: Callback
    seed: int
    settings: EngineSettings
    initial: Snapshot | None = field(default=None, kw_only=True)
    allows_controllers: bool = field(default=True, kw_only=True)

    def progress(self, steps: int, seconds: float) -> None:
        """Add `seconds` of training to the clock, and report any `steps` to the callback."""
        self.clock.add_lane_seconds(seconds)
        if steps:
            self.callback.on_steps(steps, seconds)

    def is_controller(self, design: Design, policy: Policy, rollouts: Rollouts) -> bool:
        """Tell whether, in these episodes of its own, a design's policy copies an action that its program computes."""
        if design.observation == RAW_OBSERVATION:
            return False
        actor = Actor.of(self.task.interface, design.learner, self.load_program(design.observation), policy)
        return copying.copies_its_input(actor, rollouts)

    def play(self, task: LoadedTask, entry: Entry, spec: EvaluationSpec) -> list[Played | None]:
        """Run each of an entry's deterministic policies. A result is None if an episode turned non-finite."""
        lanes = [Lane(entry.as_trained, lane.seed) for lane in entry.lanes]
        stacked = policies_of(self.ledger.folder, entry.lanes)
        policies = [jax.tree.map(operator.itemgetter(row), stacked) for row in range(len(lanes))]
        # Another physics engine is compiled for these episodes alone, so padding would save no compilation.
        settings = self.settings if task is self.task else EngineSettings(self.settings.batching)
        scored = score_policies(task, lanes, policies, self.load_program, spec, settings)
        return [pair and Played(policy, *pair) for policy, pair in zip(policies, scored, strict=True)]

    def _earlier_snapshots(self, lanes: Sequence[Lane | None], resumable: Sequence[Entry]) -> dict[int, Snapshot]:
        """Return, by index into `lanes`, each lane's snapshot from its design's last entry among the `resumable`."""
        folder, saved, snapshots = self.ledger.folder, self.ledger.metadata("snapshots", []), dict[int, Snapshot]()
        subfolders = {entry.design.id: folder_of(entry) for entry in resumable}
        for i, lane in enumerate(lanes):
            if lane and (subfolder := subfolders.get(lane.design.id)):
                for path in missing_snapshots(folder, subfolder, [lane], saved):
                    self.callback.on_message(f"{path} is missing, so that lane trains again from the start", "warning")
                if found := load_snapshots(folder, subfolder, [lane]):
                    snapshots[i] = found[0]
        return snapshots

    def _train(
        self, wave: int, plan: Plan, name: str, resumable: Sequence[Entry], settings: EngineSettings
    ) -> tuple[list[Entry], Episodes | None]:
        """Train and score a plan, and return an entry per candidate and the recorded episodes, if there are any.

        Lanes resume from the snapshots of the `resumable` entries, or from those of an interrupted attempt at this
        plan. The files of its policies and snapshots begin with `name`.
        """
        designs, folder = {candidate.design.id: candidate.design for candidate in plan.candidates}, self.ledger.folder
        lanes = [Lane(design, seed) for design in designs.values() for seed in plan.seeds]
        changes = [plan.rung_settings.changes(lane.design.learner, plan.steps) for lane in lanes]
        adjusted_lanes = [
            Lane(design.with_hyperparameters(change), seed)
            for (design, seed), change in zip(lanes, changes, strict=True)
        ]
        # A run's settings may change in any way until its first wave is done. The snapshots of an attempt are
        # therefore named after what was being trained, so that different settings do not resume from them.
        identity = self.task.digest, self.task.interface.access, self.task.physics, plan.steps
        # The words in this text are part of the run format, since a saved wave is found by its digest.
        rung_text = "Course(envs_factor={}, ahead={})".format(*dataclasses.astuple(plan.rung_settings))
        attempt = f"{name}-{program_id(f'{repr(identity)[:-1]}, {rung_text})')}"

        def save(snapshots: dict[int, Snapshot]) -> None:
            save_snapshots(folder, attempt, adjusted_lanes, snapshots)
            self.ledger.set_metadata("clock", self.clock.read())

        def watch(curves: dict[int, list[Checkpoint]]) -> None:
            by_design: dict[str, LiveCurves] = {}
            for i, curve in curves.items():
                design = lanes[i].design
                by_design.setdefault(design.id, LiveCurves(design.id, design.learner.name, [])).curves.append(curve)
            self.callback.on_curves(
                sorted(by_design.values(), key=lambda live: [-y for _, y in live.outcomes[-1:]] or [np.inf])
            )

        recorded = plan.recorded if self.allows_controllers else max(plan.recorded, copying.EPISODES)
        heirs = {
            i: plan.warm_starts[lane.design.id] for i, lane in enumerate(lanes) if lane.design.id in plan.warm_starts
        }
        parent_lanes = [Lane(heirs[i].design, lane.seed) if i in heirs else None for i, lane in enumerate(lanes)]
        initial = dict.fromkeys(range(len(lanes)), self.initial) if self.initial else {}
        is_given = all(candidate.origin.operator == "given" for candidate in plan.candidates)
        work = Wave(
            adjusted_lanes,
            plan.steps,
            EvaluationSpec(self.seed, Stream.SELECTION, plan.episodes, recorded),
            load_relay_sources(folder, designs.values()),
            self._earlier_snapshots(lanes, [entry for entry in resumable if not entry.inherited]),
            frozenset(i for i, lane in enumerate(lanes) if plan.rung_settings.can_resume(lane.design, plan.steps)),
            plan.rung_settings.later_steps,
            load_snapshots(folder, attempt, adjusted_lanes),
            settings,
            plan.checkpoints,
            initial or self._earlier_snapshots(parent_lanes, resumable),
            keeps_learners=is_given or (FINAL in plan.purposes.values() and not plan.rung_settings.later_steps),
        )
        if work.saved:
            self.callback.on_status(f"{len(work.saved)} of {len(lanes)} lanes resume from where they were saved")
        self.callback.on_training_start(plan.steps, [lane.design.learner for lane in work.lanes], work.starts)
        lane_entries: dict[tuple[str, int], LaneEntry] = {}
        episodes, best = dict[int, Episodes](), dict[int, Episodes]()
        groups = train_shared(self.task, work, self.load_program, self.progress, self.callback.on_status, save, watch)
        for number, trained in enumerate(groups):
            save_policies(folder / (file := f"policies/{name}-{number}"), trained.policy)
            for row, (i, result) in enumerate(zip(trained.members, trained.results, strict=True)):
                if not (self.allows_controllers or plan.validity) and i in trained.rollouts:
                    policy = jax.tree.map(operator.itemgetter(row), trained.policy)
                    if self.is_controller(lanes[i].design, policy, trained.rollouts[i]):
                        result = dataclasses.replace(result, status=CONTROLLER)
                parent = heirs[i].design.id if i in heirs and i in work.initial else None
                entry = LaneEntry(lanes[i].seed, result, file, row, changes[i], parent)
                lane_entries[lanes[i].design.id, lanes[i].seed] = entry
                if i in trained.learners:
                    save_learner_state(folder, entry, trained.learners[i])
            for i, rollouts in trained.rollouts.items() if plan.recorded else ():
                episodes[i] = Episodes.from_rollouts(rollouts).take(np.arange(min(plan.recorded, plan.episodes)))
            best |= {i: Episodes.from_rollouts(rollouts) for i, rollouts in trained.best.items() if plan.keeps_best}
            save_snapshots(folder, name, lanes, trained.snapshots)
        entries = [
            Entry(
                wave,
                d,
                origin,
                plan.steps,
                [lane_entries[d.id, seed] for seed in plan.seeds],
                plan.purposes.get(d.id, ""),
            )
            for d, origin in plan.candidates
        ]
        evidence = [episodes[i] for i in sorted(episodes)]
        # The last wave's episodes include the best of all waves before it.
        if plan.keeps_best and (pool := [*(best[i] for i in sorted(best)), *self.ledger.episodes(1)]):
            evidence.append(Episodes.concatenate(pool).distinct().best_first(BEST_EPISODES))
        return entries, Episodes.concatenate(evidence) if evidence else None

    def load_program(self, source: str) -> Program:
        """Return the checked form of one of a design's programs."""
        # Only a user can put this source in a withheld run: as a proposal it has failed the check by now.
        return self.checker.check(source, "control" if source == NATIVE_REWARD else "program")
