"""Adds new designs to a wave, which is the FARL paper's co-design (B.2).

They come from the proposer, from tuning by TPE, from repairs of failed learners, from the user and from an earlier run.
"""

import dataclasses
import itertools
from collections import Counter

import numpy as np

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.frontier import frontier, relay_from, relay_milestone, source_rank, sources
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.scientific_memory import GENERATOR_FINDINGS
from farl_jax.methods.farl.tuning import tune_design
from farl_jax.methods.farl.verdicts import changed_axes
from farl_jax.methods.farl.warm_starts import allows_warm_starts
from farl_jax.methods.generations.scheme import Assignment, group_assignments
from farl_jax.methods.r2e import dynamic_roles, role_assignments
from farl_jax.population.layout import static_signature
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.proposer import MAX_DESIGNS_PER_REQUEST
from farl_jax.proposers.request import OUTCOME, Operator, Proposal, Request
from farl_jax.runs.entries import Candidate, Entry, Origin, Refusal
from farl_jax.runs.hypotheses import Explanation, Hypothesis

# The proposer's slots cycle through these operators. Each comes with its parents' ranks, where 0 is the best design.
REVISIONS: tuple[tuple[Operator, tuple[int, ...]], ...] = (
    ("mutate", (0,)),
    ("cross", (0, 1)),
    ("mutate", (1,)),
    ("fresh", ()),
    ("rebalance", (0,)),
    ("mutate", (2,)),
    ("rebalance", (1,)),
    ("fresh", ()),
)
# A rung's later generations use these instead. They have more fresh designs, since each generation brings new evidence.
_LATER_REVISIONS: tuple[tuple[Operator, tuple[int, ...]], ...] = (
    *(("mutate", (0,)), ("fresh", ()), ("mutate", (1,)), ("cross", (0, 1)), ("fresh", ()), ("mutate", (0,))),
    *(("fresh", ()), ("mutate", (2,)), ("rebalance", (0,)), ("fresh", ()), ("mutate", (1,)), ("fresh", ())),
)
_ELITES = 5  # The size of the pool of best designs from which R2E's roles work.
# A wave's free slots cycle through these uses.
_SLOT_USES = ("proposer", "tuning", "coverage", "proposer")
_LATER_SLOT_USES = ("proposer", "proposer", "proposer", "tuning", "proposer", "proposer", "proposer", "coverage")
_KEPT_IN_REPAIR = ("gamma", "episode_limit")  # The tunable hyperparameters that a repair does not reset.


def operator_requests(slots: int, parents: int, later: bool = False) -> list[tuple[Operator, tuple[int, ...], int]]:
    """Divide the proposer's slots among `REVISIONS`, and return the requests as (operator, parents' ranks, count).

    `parents` is the number of designs that can be parents. A slot that needs more gets the operator `fresh`. `later`
    says that the wave is not its rung's first generation.
    """
    revisions = itertools.islice(itertools.cycle(_LATER_REVISIONS if later else REVISIONS), slots)
    fresh: tuple[Operator, tuple[int, ...]] = ("fresh", ())
    counts = Counter(revision if max(revision[1], default=-1) < parents else fresh for revision in revisions)
    return [
        (operator, ranks, min(MAX_DESIGNS_PER_REQUEST, count - start))
        for (operator, ranks), count in counts.items()
        for start in range(0, count, MAX_DESIGNS_PER_REQUEST)
    ]


def divide_slots(slots: int, can_tune: bool, later: bool = False) -> tuple[int, int]:
    """Return how many of the free slots go to the proposer and how many to TPE. The rest are left for coverage."""
    counts = Counter(itertools.islice(itertools.cycle(_LATER_SLOT_USES if later else _SLOT_USES), slots))
    return (counts["proposer"], counts["tuning"]) if can_tune else (counts["proposer"] + counts["tuning"], 0)


def generate(planner: Planner) -> None:
    """Add variants of the best design that TPE has tuned, and then the proposer's new designs, to the wave.

    Every second design from the proposer gets a relay, if an earlier test supports one.
    """
    free = planner.slots.free
    if tuning_slots := _divide(planner, free)[1]:
        milestone = frontier(best := _parents(planner)[0])
        origin = dataclasses.replace(best.origin, operator="tune", parents=(best.design.id,), rationale="drawn by TPE")
        floor = planner.setup.random_outcome
        frontier_open = milestone is not None and best.score <= floor
        for design in tune_design(best, planner.entries, frontier_open, planner.wave, tuning_slots, floor):
            planner.offer(Candidate(design, origin), "tuning")
    if (written := planner.drafted) is None:
        written = list(itertools.chain(*planner.proposer.propose(design_requests(planner, free))))
    for i, candidate in enumerate(written):
        planner.offer(new := _assisted(planner, candidate) if i % 2 else candidate, "new")
        _remember_prediction(planner, new)


def design_requests(planner: Planner, free: int) -> list[Request]:
    """Return the requests for the proposer's share of this many `free` slots."""
    assignments = _assignments(planner, _parents(planner), _divide(planner, free)[0])
    warm_start = allows_warm_starts(planner.setup.ladder, planner.wave)
    return [dataclasses.replace(_request(planner, *pair), warm_start=warm_start) for pair in assignments]


def _parents(planner: Planner) -> list[Entry]:
    """Return the planner's parents. A wave that begins another climb has none, and builds on the best designs."""
    return planner.parents or planner.best


def _divide(planner: Planner, free: int) -> tuple[int, int]:
    can_tune = bool(_parents(planner)) and planner.setup.mechanisms.solver_search
    return divide_slots(free, can_tune, planner.generation > 0)


def _assignments(planner: Planner, parents: list[Entry], slots: int) -> list[tuple[Assignment, int]]:
    """Return what to ask the proposer for, as one assignment and its count per request.

    With `r2e_roles`, each wave of a climb counts as one iteration of R2E's schedule.
    """
    if planner.setup.mechanisms.r2e_roles:
        height, rng = planner.setup.ladder.height, np.random.default_rng(planner.next_seed())
        return group_assignments(
            role_assignments(dynamic_roles(slots, planner.wave % height + 1, height), parents[:_ELITES], rng)
        )
    requests = operator_requests(slots, len(parents), planner.generation > 0)
    return [
        (Assignment(operator, tuple(parents[rank] for rank in ranks)), count) for operator, ranks, count in requests
    ]


def _request(planner: Planner, assignment: Assignment, count: int) -> Request:
    learners = _offered_learners(planner, [parent.design.learner for parent in assignment.parents])
    return dataclasses.replace(
        planner.request(assignment.operator, count, GENERATOR_FINDINGS, assignment.parents), learners=learners
    )


def add_user_designs(planner: Planner) -> None:
    """Add the user's programs that have not trained yet, as far as there is room.

    The proposer writes a reward for each that has only an observation.
    """
    setup, trained = planner.setup, [entry.design for entry in planner.entries]
    for design in setup.controls:
        if design.id not in {other.id for other in trained}:
            planner.offer(Candidate(design, Origin("start")), "control")
    due = [program.source for program in (setup.added if planner.wave else setup.starts)]
    waiting = [s for s in setup.observations if s in due and s not in {design.observation for design in trained}]
    requests = [
        dataclasses.replace(_request(planner, Assignment("fresh"), 1), observation=source)
        for source in waiting[: planner.slots.free]
    ]
    for candidate in itertools.chain(*planner.proposer.propose(requests)):
        planner.offer(candidate, "control")


def add_inherited_designs(planner: Planner) -> None:
    """Add the designs and hypotheses of an earlier run to the first wave.

    All designs that pass this task's checks enter the bank, and the best of them take a quarter of the free slots.
    """
    setup = planner.setup
    planner.memory |= {hypothesis.id: hypothesis for hypothesis in setup.inheritance.hypotheses}
    slots_left, request = -(-planner.slots.free // 4), planner.request("fresh", 1, GENERATOR_FINDINGS)
    for earlier, origin in setup.inheritance.designs:
        proposal = dataclasses.replace(Proposal.of(earlier, setup.learners), prediction=origin.prediction)
        if proposal.learner not in [learner.name for learner in setup.learners]:
            proposal = dataclasses.replace(proposal, learner=setup.learners[0].name, hyperparameters={})
        try:
            design = checked_design(proposal, request, setup.checker)
        except UserError as error:
            planner.proposer.refusals.append(Refusal(f"{earlier.id} of the earlier run: {error}", earlier.reward))
            continue
        domain = origin.domain if design.learner.name == earlier.learner.name else {}
        candidate = Candidate(design, Origin("memory", (earlier.id,), origin.rationale, origin.prediction, domain))
        planner.bank.setdefault(design.id, candidate)
        planner.proposer.remember_design(design)
        slots_left -= slots_left > 0 and planner.offer(candidate, "memory")


def repair_learners(planner: Planner) -> None:
    """Retry each design whose learner did not learn in the previous wave, with the budget's own optimiser settings."""
    for entry in planner.entries:
        if entry.wave == planner.wave - 1 and (fault := learner_fault(entry)):
            broken = entry.design.learner
            template = next(learner for learner in planner.setup.learners if learner.name == broken.name)
            settings = {
                name: value for name, value in tunable_settings(template).items() if name not in _KEPT_IN_REPAIR
            }
            design = dataclasses.replace(entry.design, learner=dataclasses.replace(broken, **settings))
            if design.id not in planner.bank:
                origin = Origin("repair", (entry.design.id,), fault, entry.origin.prediction)
                planner.offer(Candidate(design, origin), "repair")


def _offered_learners(planner: Planner, needed: list[Learner]) -> tuple[Learner, ...]:
    """Return the learners that a request lets the proposer choose from.

    They are the `needed` ones and those already in the wave, and then others until the wave's limit on learner shapes
    is reached.
    """
    names = {
        learner.name for learner in [*needed, *(design.learner for design, _ in planner.slots.candidates.values())]
    }
    offered = [learner for learner in planner.setup.learners if learner.name in names]
    for learner in planner.setup.learners:
        if (
            learner not in offered
            and len({*planner.slots.shapes, *map(static_signature, offered)}) < planner.setup.budget.populations
        ):
            offered.append(learner)
    return tuple(offered)


def _assisted(planner: Planner, candidate: Candidate) -> Candidate:
    """Return the candidate with a relay towards the best design's frontier, or unchanged if none is available.

    It needs a supported hypothesis about a relay at that milestone, whose readiness program it reuses, and a qualified
    source policy.
    """
    milestone = (
        relay_milestone(planner.best[0], planner.best)
        if planner.best and planner.setup.mechanisms.solver_search
        else None
    )
    findings = (hypothesis for hypothesis, same_task in planner.evidence(GENERATOR_FINDINGS).lessons if same_task)
    relays = (
        hypothesis.treatment.relay
        for hypothesis in findings
        if hypothesis.explanation.axis == "relay" and hypothesis.state == "supported"
    )
    supported = next((relay for relay in relays if relay and relay.milestone == milestone), None)
    if supported is None or not (qualified := sources(planner.best, supported.milestone, routine=True)):
        return candidate
    earlier_relays = sum(design.relay is not None for design, _ in planner.bank.values())
    relay = relay_from(
        qualified[source_rank(len(qualified), earlier_relays)], supported.milestone, supported.readiness, planner.folder
    )
    return candidate._replace(design=dataclasses.replace(candidate.design, relay=relay))


def _remember_prediction(planner: Planner, candidate: Candidate) -> None:
    """Store a design's prediction as a hypothesis, if the design has one parent and differs only in its reward."""
    (design, origin), prediction = candidate, candidate.origin.prediction
    if prediction is None or len(origin.parents) != 1:
        return
    parent = planner.bank[origin.parents[0]].design
    if changed_axes(parent, design, planner.rung.steps) == {"reward"}:
        explanation = Explanation(
            kind=prediction.family,
            claim=f"A better reward: {origin.rationale}",
            axis="reward",
            metric=prediction.metric or OUTCOME,
            prediction=prediction.behaviour,
            falsifier=prediction.falsifier,
            alternative=prediction.distinguishing,
            min_steps=prediction.min_steps,
        )
        hypothesis = Hypothesis(explanation, "proposal", parent, design, planner.setup.conditions, "proposed")
        planner.memory.setdefault(hypothesis.id, hypothesis)
