"""The controller (D.1, D.4): takes the planner's, the diagnosis's and the critic's proposals, and binds their tests."""

import dataclasses
from typing import get_args

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.errors import UserError, unknown
from farl_jax.learners import NETWORKS, with_network
from farl_jax.methods.farl.frontier import relay_from, sources
from farl_jax.methods.farl.learning_curves import is_farmed
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.reports import report
from farl_jax.methods.farl.scientific_memory import CONTROLLER_VIEW, STATE_WEIGHTS, by_priority, fallback_score, is_due
from farl_jax.methods.farl.verdicts import binding_fault
from farl_jax.population.layout import static_signature
from farl_jax.programs.contract import ProgramError
from farl_jax.proposers.checking import check_metric, require
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Report, Role, Suggestion
from farl_jax.runs.entries import Candidate, Entry, Origin, Refusal
from farl_jax.runs.hypotheses import Axis, Hypothesis
from farl_jax.runs.policies import has_source

_MOST_SUGGESTIONS = 6  # from one role, so that one LLM reply holds them


def subjects(planner: Planner) -> list[Entry]:
    """The best design on the way up, one that farms its reward, and the incumbent if it can be a reference here."""
    climbing = planner.climbing
    farmed = sorted((entry for entry in climbing if is_farmed(entry)), key=lambda e: e.origin.operator != "start")
    incumbent = [entry for entry in planner.best[:1] if entry.steps == planner.rung.steps]
    return list({entry.design.id: entry for entry in climbing[:1] + farmed[:1] + incumbent}.values())


def reserve_tests(planner: Planner) -> None:
    """Place both arms of as many tests as the rung has: fresh requests by priority, then open questions from memory."""
    rich = planner.setup.mechanisms.rich_evidence
    reports = {e.design.id: report(e, planner.best) if rich else Report(planner.shown(e)) for e in subjects(planner)}
    requests = _requests(planner, reports) if reports else []
    remembered = [lesson.hypothesis for lesson in planner.evidence(CONTROLLER_VIEW).lessons]
    open_questions = sorted((found for found in remembered if fallback_score(found)), key=fallback_score, reverse=True)
    tests = by_priority(requests, {name: found.frontier for name, found in reports.items()})
    placed = 0
    for test in [*tests, *([found] for found in open_questions)]:
        due = [found for found in test if is_due(found, planner.rung.steps, planner.seeds)]
        if (
            placed < planner.rung.tests
            and due
            and _can_run(planner, due[0])
            and not all(map(planner.slots.holds, due[0].arms))
        ):
            placed += _place(planner, due[0])


def _requests(planner: Planner, reports: dict[str, Report]) -> list[Hypothesis]:
    """What the three roles propose, bound and remembered. A question that is settled is not opened again."""
    axes: tuple[Axis, ...] = get_args(Axis) if planner.setup.mechanisms.solver_search else ("observation", "reward")
    count, evidence = min(_MOST_SUGGESTIONS, planner.rung.tests + 1), planner.evidence(CONTROLLER_VIEW)

    def inquiry(role: Role, others: tuple[Suggestion, ...] = ()) -> DiagnosisRequest:
        asked = (
            tuple(reports.values()),
            evidence,
            planner.setup.learners,
            axes,
            planner.rung.steps,
            planner.next_seed(),
        )
        return DiagnosisRequest(role, count, *asked, others)

    # The critic answers the other two, so it alone must wait.
    heard = planner.proposer.diagnose([inquiry("planner"), inquiry("diagnosis")])
    heard += planner.proposer.diagnose([inquiry("critic", (*heard[0], *heard[1]))])
    requests: dict[str, Hypothesis] = {}
    for role, suggestions in zip(get_args(Role), heard, strict=True):
        for suggestion in suggestions:
            try:
                if suggestion.explanation.axis not in axes:
                    raise UserError(unknown("axis", suggestion.explanation.axis, axes))
                if bound := _bound(planner, suggestion, role, reports[suggestion.subject]):
                    requests[bound.id] = planner.memory.setdefault(bound.id, bound)
            except UserError as error:
                planner.proposer.refusals.append(Refusal(f"the {role}'s hypothesis cannot be tested: {error}"))
    return [found for found in requests.values() if found.state in STATE_WEIGHTS]


def _bound(planner: Planner, suggestion: Suggestion, author: str, subject: Report) -> Hypothesis | None:
    """The treatment takes the change on the declared axis, and all else from the reference."""
    told, reference = suggestion.explanation, subject.entry.design
    check_metric(told.metric, planner.evidence(CONTROLLER_VIEW))
    if told.axis == "relay":
        treatment = _with_relay(planner, subject, suggestion.readiness)
    elif passed := planner.proposer.check_and_repair(
        [(suggestion.change, planner.request("mutate", 1, CONTROLLER_VIEW))], False
    )[0]:
        fields = {"observation": ["observation"], "reward": ["reward", "weights"], "exploration": ["exploration"]}
        changes = {name: getattr(passed[0], name) for name in fields.get(told.axis, ["learner"])}
        treatment = dataclasses.replace(reference, **changes)
    else:
        return None
    if fault := binding_fault(told, reference, treatment, planner.rung.steps):
        raise UserError(fault)
    conditions = planner.setup.conditions
    return Hypothesis(told, author, reference, treatment, conditions, "suspected" if told.observed else "proposed")


def _with_relay(planner: Planner, subject: Report, readiness: str) -> Design:
    if subject.relay_from is None:
        raise UserError("its subject has no milestone from which a relay could start")
    if len(require(planner.proposer.checker, readiness, "reward", "the readiness program").terms) != 1:
        raise UserError("the readiness program must have exactly one term")
    source = sources(planner.best, subject.relay_from, routine=False)[0]
    return dataclasses.replace(
        subject.entry.design, relay=relay_from(source, subject.relay_from, readiness, planner.folder)
    )


def _can_run(planner: Planner, hypothesis: Hypothesis) -> bool:
    """An earlier run's question can be taken up under the same conditions, if this search permits its arms."""
    if not hypothesis.inherited:
        return True
    setup, arms = planner.setup, (hypothesis.reference, hypothesis.treatment)
    shapes = {static_signature(with_network(learner, network)) for learner in setup.learners for network in NETWORKS}
    if hypothesis.conditions != setup.conditions or not setup.mechanisms.solver_search:
        return False
    try:
        for source in {source for arm in arms for source in (arm.observation, arm.reward)} - {RAW_OBSERVATION}:
            setup.checker.check(source)
    except ProgramError:
        return False
    return all(static_signature(arm.learner) in shapes and has_source(planner.folder, arm) for arm in arms)


def _place(planner: Planner, hypothesis: Hypothesis) -> bool:
    reference = planner.bank.get(hypothesis.reference.id, Candidate(hypothesis.reference, Origin("memory")))
    axis, earlier = hypothesis.explanation.axis, reference.origin
    origin = Origin(
        "test",
        (reference.design.id,),
        hypothesis.explanation.claim,
        prediction=earlier.prediction,
        domain={} if axis == "learner" else earlier.domain,
    )
    treatment = planner.bank.get(hypothesis.treatment.id, Candidate(hypothesis.treatment, origin))
    places = [(reference, "reference"), (treatment, "treatment")]
    return planner.slots.add(*places) and all(planner.offer(*place) for place in places)
