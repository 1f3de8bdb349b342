"""Co-design (B.2): a wave's new designs, from the proposer, from TPE, from repairs and from an earlier run."""

import dataclasses
import itertools
from collections import Counter

import numpy as np

from farl_jax.errors import UserError
from farl_jax.learners import Learner
from farl_jax.learners.settings import settings_of
from farl_jax.methods.farl.dynamics import learner_fault
from farl_jax.methods.farl.frontier import frontier, relay_from, relay_stage, rotated, sources
from farl_jax.methods.farl.memory import GENERATOR_VIEW
from farl_jax.methods.farl.tuning import tuned
from farl_jax.methods.farl.turn import Turn
from farl_jax.methods.farl.verdicts import changed_axes
from farl_jax.methods.generations.scheme import Ask, grouped
from farl_jax.methods.r2e import dynamic_roles, role_asks
from farl_jax.population.layout import shape_of
from farl_jax.proposers.checking import checked_design
from farl_jax.proposers.request import OUTCOME, Operator, Proposal, Request
from farl_jax.proposers.workshop import LARGEST_REQUEST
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


def generate(turn: Turn) -> None:
    # On the way up the leaders of this climb are revised; at the foot of a new one, the best of all.
    parents = turn.climbing or turn.best
    written, tuning = shares(turn.slate.free, bool(parents) and turn.setup.mechanisms.solver_search)
    if tuning:
        best, stage = parents[0], frontier(parents[0])
        origin = dataclasses.replace(best.origin, operator="tune", parents=(best.design.id,), rationale="drawn by TPE")
        for design in tuned(best, turn.entries, stage is not None and best.score <= 0, turn.wave, tuning):
            turn.offer(Candidate(design, origin), "tuning")
    requests = [_request(turn, ask, count) for ask, count in _asks(turn, parents, written)]
    for i, candidate in enumerate(itertools.chain(*turn.workshop.fulfil(requests))):
        turn.offer(new := _assisted(turn, candidate) if i % 2 else candidate, "new")
        _remember_prediction(turn, new)


def _asks(turn: Turn, parents: list[Entry], places: int) -> list[tuple[Ask, int]]:
    """With R2E's roles, a rung of the ladder stands for an iteration of their schedule."""
    if turn.setup.mechanisms.r2e_roles:
        height, rng = len(turn.setup.budget.rungs), np.random.default_rng(turn.next_seed())
        return grouped(role_asks(dynamic_roles(places, turn.wave % height + 1, height), parents[:_ELITES], rng))
    dealt = operators(places, len(parents))
    return [(Ask(operator, tuple(parents[rank] for rank in ranks)), count) for operator, ranks, count in dealt]


def _request(turn: Turn, ask: Ask, count: int) -> Request:
    learners = _offered(turn, [parent.design.learner for parent in ask.parents])
    return dataclasses.replace(turn.request(ask.operator, count, GENERATOR_VIEW, ask.parents), learners=learners)


def enter_starts(turn: Turn) -> None:
    """The user's programs, and then an earlier run's bank, whose best take a quarter of the places that are left."""
    setup = turn.setup
    for design in setup.controls:
        turn.offer(Candidate(design, Origin("start")), "control")
    turn.memory |= {found.id: found for found in setup.inheritance.hypotheses}
    requests = [dataclasses.replace(_request(turn, Ask("fresh"), 1), observation=view) for view in setup.observations]
    for candidate in itertools.chain(*turn.workshop.fulfil(requests)):
        turn.offer(candidate, "control")
    places, request = -(-turn.slate.free // 4), turn.request("fresh", 1, GENERATOR_VIEW)
    for earlier, origin in setup.inheritance.designs:
        proposal = dataclasses.replace(Proposal.of(earlier, setup.learners), prediction=origin.prediction)
        if proposal.learner not in [learner.name for learner in setup.learners]:
            proposal = dataclasses.replace(proposal, learner=setup.learners[0].name, hyperparameters={})
        try:
            design = checked_design(proposal, request, setup.checker)
        except UserError as error:
            turn.workshop.refusals.append(Refusal(f"{earlier.id} of the earlier run: {error}", earlier.reward))
            continue
        domain = origin.domain if design.learner.name == earlier.learner.name else {}
        candidate = Candidate(design, Origin("memory", (earlier.id,), origin.rationale, origin.prediction, domain))
        turn.bank.setdefault(design.id, candidate)
        turn.workshop.learn(design)
        places -= places > 0 and turn.offer(candidate, "memory")


def repair_learners(turn: Turn) -> None:
    """A design whose learner did not learn in the last wave comes back with the budget's own optimiser settings."""
    for entry in turn.entries:
        if entry.wave == turn.wave - 1 and (fault := learner_fault(entry)):
            broken = entry.design.learner
            template = next(learner for learner in turn.setup.learners if learner.name == broken.name)
            settings = {name: value for name, value in settings_of(template).items() if name not in _KEPT_IN_REPAIR}
            design = dataclasses.replace(entry.design, learner=dataclasses.replace(broken, **settings))
            if design.id not in turn.bank:
                origin = Origin("repair", (entry.design.id,), fault, entry.origin.prediction)
                turn.offer(Candidate(design, origin), "repair")


def _offered(turn: Turn, needed: list[Learner]) -> tuple[Learner, ...]:
    """The parents' learners and those in the wave, and then others for as long as there is room."""
    names = {learner.name for learner in [*needed, *(design.learner for design, _ in turn.slate.candidates.values())]}
    offered = [learner for learner in turn.setup.learners if learner.name in names]
    for learner in turn.setup.learners:
        if (
            learner not in offered
            and len({*turn.slate.shapes, *map(shape_of, offered)}) < turn.setup.budget.populations
        ):
            offered.append(learner)
    return tuple(offered)


def _assisted(turn: Turn, candidate: Candidate) -> Candidate:
    """With a relay to the incumbent's frontier, if memory has a readiness for it and a source is qualified."""
    milestone = relay_stage(turn.best[0], turn.best) if turn.best and turn.setup.mechanisms.solver_search else None
    lessons = (found for found, same_task in turn.evidence(GENERATOR_VIEW).lessons if same_task)
    relays = (
        found.treatment.relay for found in lessons if found.explanation.axis == "relay" and found.state == "supported"
    )
    known = next((relay for relay in relays if relay and relay.milestone == milestone), None)
    if known is None or not (qualified := sources(turn.best, known.milestone, routine=True)):
        return candidate
    allocations = sum(design.relay is not None for design, _ in turn.bank.values())
    relay = relay_from(qualified[rotated(len(qualified), allocations)], known.milestone, known.readiness, turn.folder)
    return candidate._replace(design=dataclasses.replace(candidate.design, relay=relay))


def _remember_prediction(turn: Turn, candidate: Candidate) -> None:
    """A revised reward's prediction is a hypothesis about its parent, if nothing else was changed."""
    (design, origin), record = candidate, candidate.origin.prediction
    if record is None or len(origin.parents) != 1:
        return
    parent = turn.bank[origin.parents[0]].design
    if changed_axes(parent, design, turn.rung.steps) == {"reward"}:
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
        found = Hypothesis(told, "proposal", parent, design, turn.setup.conditions, "proposed")
        turn.memory.setdefault(found.id, found)
