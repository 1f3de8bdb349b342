"""Co-design (B.2): a wave's new designs, from the proposer, from TPE, from repairs and from an earlier run."""

import dataclasses
import itertools
from collections import Counter

import numpy as np

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.frontier import frontier, relay_from, relay_stage, rotated, sources
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.scientific_memory import GENERATOR_VIEW
from farl_jax.methods.farl.tuning import tuned
from farl_jax.methods.farl.verdicts import changed_axes
from farl_jax.methods.generations.scheme import Assignment, grouped
from farl_jax.methods.r2e import dynamic_roles, role_assignments
from farl_jax.population.layout import static_signature
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.proposer import LARGEST_REQUEST
from farl_jax.proposers.request import OUTCOME, Operator, Proposal, Request
from farl_jax.runs.entries import Candidate, Entry, Origin, Refusal
from farl_jax.runs.hypotheses import Explanation, Hypothesis

# Operators and the ranks of their parents, in the order in which the proposer's places are dealt to them.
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
_ELITES = 5
_SHARES = ("proposer", "tuning", "coverage", "proposer")
_KEPT_IN_REPAIR = ("gamma", "episode_limit")


def operators(places: int, parents: int) -> list[tuple[Operator, tuple[int, ...], int]]:
    """Requests as (operator, parents' ranks, count). A place whose parents do not exist starts afresh."""
    dealt = (REVISIONS[place % len(REVISIONS)] for place in range(places))
    fresh: tuple[Operator, tuple[int, ...]] = ("fresh", ())
    counts = Counter(kind if max(kind[1], default=-1) < parents else fresh for kind in dealt)
    return [
        (operator, ranks, min(LARGEST_REQUEST, count - start))
        for (operator, ranks), count in counts.items()
        for start in range(0, count, LARGEST_REQUEST)
    ]


def shares(places: int, can_tune: bool) -> tuple[int, int]:
    """The places for the proposer and for TPE. The rest are left to coverage."""
    dealt = Counter(_SHARES[place % len(_SHARES)] for place in range(places))
    return (dealt["proposer"], dealt["tuning"]) if can_tune else (dealt["proposer"] + dealt["tuning"], 0)


def generate(planner: Planner) -> None:
    # On the way up the leaders of this climb are revised; at the foot of a new one, the best of all.
    parents = planner.climbing or planner.best
    written, tuning = shares(planner.slots.free, bool(parents) and planner.setup.mechanisms.solver_search)
    if tuning:
        best, stage = parents[0], frontier(parents[0])
        origin = dataclasses.replace(best.origin, operator="tune", parents=(best.design.id,), rationale="drawn by TPE")
        for design in tuned(best, planner.entries, stage is not None and best.score <= 0, planner.wave, tuning):
            planner.offer(Candidate(design, origin), "tuning")
    requests = [_request(planner, ask, count) for ask, count in _assignments(planner, parents, written)]
    for i, candidate in enumerate(itertools.chain(*planner.proposer.propose(requests))):
        planner.offer(new := _assisted(planner, candidate) if i % 2 else candidate, "new")
        _remember_prediction(planner, new)


def _assignments(planner: Planner, parents: list[Entry], places: int) -> list[tuple[Assignment, int]]:
    """With R2E's roles, a rung of the ladder stands for an iteration of their schedule."""
    if planner.setup.mechanisms.r2e_roles:
        height, rng = len(planner.setup.budget.rungs), np.random.default_rng(planner.next_seed())
        return grouped(
            role_assignments(dynamic_roles(places, planner.wave % height + 1, height), parents[:_ELITES], rng)
        )
    dealt = operators(places, len(parents))
    return [(Assignment(operator, tuple(parents[rank] for rank in ranks)), count) for operator, ranks, count in dealt]


def _request(planner: Planner, ask: Assignment, count: int) -> Request:
    learners = _offered(planner, [parent.design.learner for parent in ask.parents])
    return dataclasses.replace(planner.request(ask.operator, count, GENERATOR_VIEW, ask.parents), learners=learners)


def enter_starts(planner: Planner) -> None:
    """The user's programs, and then an earlier run's bank, whose best take a quarter of the places that are left."""
    setup = planner.setup
    for design in setup.controls:
        planner.offer(Candidate(design, Origin("start")), "control")
    planner.memory |= {found.id: found for found in setup.inheritance.hypotheses}
    requests = [
        dataclasses.replace(_request(planner, Assignment("fresh"), 1), observation=view) for view in setup.observations
    ]
    for candidate in itertools.chain(*planner.proposer.propose(requests)):
        planner.offer(candidate, "control")
    places, request = -(-planner.slots.free // 4), planner.request("fresh", 1, GENERATOR_VIEW)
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
        places -= places > 0 and planner.offer(candidate, "memory")


def repair_learners(planner: Planner) -> None:
    """A design whose learner did not learn in the last wave comes back with the budget's own optimiser settings."""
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


def _offered(planner: Planner, needed: list[Learner]) -> tuple[Learner, ...]:
    """The parents' learners and those in the wave, and then others for as long as there is room."""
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
    """With a relay to the incumbent's frontier, if memory has a readiness for it and a source is qualified."""
    milestone = (
        relay_stage(planner.best[0], planner.best) if planner.best and planner.setup.mechanisms.solver_search else None
    )
    lessons = (found for found, same_task in planner.evidence(GENERATOR_VIEW).lessons if same_task)
    relays = (
        found.treatment.relay for found in lessons if found.explanation.axis == "relay" and found.state == "supported"
    )
    known = next((relay for relay in relays if relay and relay.milestone == milestone), None)
    if known is None or not (qualified := sources(planner.best, known.milestone, routine=True)):
        return candidate
    allocations = sum(design.relay is not None for design, _ in planner.bank.values())
    relay = relay_from(
        qualified[rotated(len(qualified), allocations)], known.milestone, known.readiness, planner.folder
    )
    return candidate._replace(design=dataclasses.replace(candidate.design, relay=relay))


def _remember_prediction(planner: Planner, candidate: Candidate) -> None:
    """A revised reward's prediction is a hypothesis about its parent, if nothing else was changed."""
    (design, origin), record = candidate, candidate.origin.prediction
    if record is None or len(origin.parents) != 1:
        return
    parent = planner.bank[origin.parents[0]].design
    if changed_axes(parent, design, planner.rung.steps) == {"reward"}:
        told = Explanation(
            kind=record.family,
            claim=f"A better reward: {origin.rationale}",
            axis="reward",
            metric=record.metric or OUTCOME,
            prediction=record.behaviour,
            falsifier=record.falsifier,
            alternative=record.distinguishing,
            min_steps=record.min_steps,
        )
        found = Hypothesis(told, "proposal", parent, design, planner.setup.conditions, "proposed")
        planner.memory.setdefault(found.id, found)
