"""FARL's controller (FARL paper, D.1 and D.4), which chooses the hypotheses that a wave tests.

The proposer suggests explanations in three roles: "planner" (unrelated to the class `Planner`), "diagnosis" and
"critic". The controller binds each explanation to two designs, its arms: a reference, and a treatment that differs from
it on one axis. It then gives slots to the tests with the highest priority.
"""

import dataclasses
import itertools
from typing import get_args

from farl_jax.designs.design import RAW_OBSERVATION, Design
from farl_jax.errors import UserError, unknown
from farl_jax.learners import NETWORK_SIZES, with_network_size
from farl_jax.methods.farl.frontier import relay_from, sources
from farl_jax.methods.farl.generation import design_requests
from farl_jax.methods.farl.learning_curves import is_farmed
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.reports import report
from farl_jax.methods.farl.scientific_memory import (
    CONTROLLER_FINDINGS,
    STATE_WEIGHTS,
    by_priority,
    fallback_score,
    is_due,
)
from farl_jax.methods.farl.verdicts import binding_fault
from farl_jax.population.layout import static_signature
from farl_jax.programs.contract import ProgramError
from farl_jax.proposers.checking import check_metric, require_program
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Report, Role, Suggestion
from farl_jax.runs.entries import Candidate, Entry, Origin, Refusal
from farl_jax.runs.hypotheses import Axis, Hypothesis
from farl_jax.runs.policies import has_relay_source

_MAX_SUGGESTIONS = 6  # The limit per role, so that the suggestions fit in one LLM reply.


def subjects(planner: Planner) -> list[Entry]:
    """Return the entries to diagnose, at most three.

    They are the best of `Planner.parents`; one of those that farms its reward (see `is_farmed`), preferably the user's
    own; and the best design overall, if it trained for this rung's steps and so can be a reference.
    """
    parents = planner.parents
    farmed = sorted(
        (entry for entry in parents if is_farmed(entry, planner.setup.random_outcome)),
        key=lambda e: e.origin.operator != "start",
    )
    incumbent = [entry for entry in planner.best[:1] if entry.steps == planner.rung.steps]
    return list({entry.design.id: entry for entry in parents[:1] + farmed[:1] + incumbent}.values())


def reserve_tests(planner: Planner, left: int = 0) -> None:
    """Add both arms of up to `rung.tests` tests to the wave.

    Newly suggested hypotheses come first, by priority, and then the open ones from the scientific memory. `left`
    is the number of slots that will be left for new designs, which an LLM writes while it diagnoses.
    """
    rich_evidence = planner.setup.mechanisms.rich_evidence
    reports = {
        e.design.id: report(e, planner.best, planner.setup.random_outcome)
        if rich_evidence
        else Report(planner.shown(e))
        for e in subjects(planner)
    }
    suggested = _suggested_hypotheses(planner, reports, left) if reports else []
    remembered = [lesson.hypothesis for lesson in planner.evidence(CONTROLLER_FINDINGS).lessons]
    open_questions = sorted(
        (hypothesis for hypothesis in remembered if fallback_score(hypothesis)), key=fallback_score, reverse=True
    )
    tests = by_priority(suggested, {design_id: subject.frontier for design_id, subject in reports.items()})
    placed = 0
    for test in [*tests, *([hypothesis] for hypothesis in open_questions)]:
        due = [hypothesis for hypothesis in test if is_due(hypothesis, planner.rung.steps, planner.seeds)]
        if (
            placed < planner.rung.tests
            and due
            and _can_run(planner, due[0])
            and not all(map(planner.slots.holds, due[0].arms))
        ):
            placed += _add_test(planner, due[0])


def _suggested_hypotheses(planner: Planner, reports: dict[str, Report], left: int) -> list[Hypothesis]:
    """Ask the three roles for suggestions, store them as hypotheses in the scientific memory, and return them.

    A hypothesis that is already falsified or exhausted is not returned. A suggestion that cannot be tested is recorded
    as a refusal.
    """
    axes: tuple[Axis, ...] = get_args(Axis) if planner.setup.mechanisms.solver_search else ("observation", "reward")
    count, evidence = min(_MAX_SUGGESTIONS, planner.rung.tests + 1), planner.evidence(CONTROLLER_FINDINGS)

    def request_for(role: Role) -> DiagnosisRequest:
        arguments = (
            tuple(reports.values()),
            evidence,
            planner.setup.learners,
            axes,
            planner.rung.steps,
            planner.next_seed(),
        )
        return DiagnosisRequest(role, count, *arguments)

    # The critic responds to the other two roles, so it is asked after them.
    (*first, critic), proposer = map(request_for, get_args(Role)), planner.proposer
    drafts = proposer.draft(design_requests(planner, left), alongside=first) if proposer.overlaps else None
    replies = proposer.diagnose(first)
    critic = dataclasses.replace(critic, others=(*replies[0], *replies[1]))
    if drafts is not None:
        planner.drafted = list(itertools.chain(*proposer.review(drafts, alongside=[critic])))
    replies += proposer.diagnose([critic])
    hypotheses: dict[str, Hypothesis] = {}
    for role, suggestions in zip(get_args(Role), replies, strict=True):
        for suggestion in suggestions:
            try:
                if suggestion.explanation.axis not in axes:
                    raise UserError(unknown("axis", suggestion.explanation.axis, axes))
                if bound := _bind_hypothesis(planner, suggestion, role, reports[suggestion.subject]):
                    hypotheses[bound.id] = planner.memory.setdefault(bound.id, bound)
            except UserError as error:
                planner.proposer.refusals.append(Refusal(f"the {role}'s hypothesis cannot be tested: {error}"))
    return [hypothesis for hypothesis in hypotheses.values() if hypothesis.state in STATE_WEIGHTS]


def _bind_hypothesis(planner: Planner, suggestion: Suggestion, author: str, subject: Report) -> Hypothesis | None:
    """Turn a suggestion into a hypothesis whose reference is the subject's design.

    The treatment takes the suggested change on the declared axis, and everything else from the reference. The result is
    None if the change fails its checks and cannot be repaired. A `UserError` says why the arms cannot test the
    explanation.
    """
    explanation, reference = suggestion.explanation, subject.entry.design
    check_metric(explanation.metric, planner.evidence(CONTROLLER_FINDINGS))
    if explanation.axis == "relay":
        treatment = _with_relay(planner, subject, suggestion.readiness)
    elif passed := planner.proposer.check_and_repair(
        [(suggestion.change, planner.request("mutate", 1, CONTROLLER_FINDINGS))], False
    )[0]:
        fields = {"observation": ["observation"], "reward": ["reward", "weights"], "exploration": ["exploration"]}
        changes = {name: getattr(passed[0], name) for name in fields.get(explanation.axis, ["learner"])}
        treatment = dataclasses.replace(reference, **changes)
    else:
        return None
    if fault := binding_fault(explanation, reference, treatment, planner.rung.steps):
        raise UserError(fault)
    conditions = planner.setup.conditions
    return Hypothesis(
        explanation, author, reference, treatment, conditions, "suspected" if explanation.observed else "proposed"
    )


def _with_relay(planner: Planner, subject: Report, readiness: str) -> Design:
    """Return the subject's design with a relay from the policy that most often reaches the relay's milestone."""
    if subject.relay_from is None:
        raise UserError("the design has no milestone at which a relay could hand over")
    if len(require_program(planner.proposer.checker, readiness, "reward", "the readiness program").terms) != 1:
        raise UserError("the readiness program must have exactly one term")
    source = sources(planner.best, subject.relay_from, routine=False)[0]
    return dataclasses.replace(
        subject.entry.design, relay=relay_from(source, subject.relay_from, readiness, planner.folder)
    )


def _can_run(planner: Planner, hypothesis: Hypothesis) -> bool:
    """Tell whether this search can test the hypothesis. It can always test its own.

    One from an earlier run needs the same conditions, and arms whose programs, learners and relay sources this search
    can use.
    """
    if not hypothesis.inherited:
        return True
    setup, arms = planner.setup, (hypothesis.reference, hypothesis.treatment)
    shapes = {
        static_signature(with_network_size(learner, network)) for learner in setup.learners for network in NETWORK_SIZES
    }
    if hypothesis.conditions != setup.conditions or not setup.mechanisms.solver_search:
        return False
    try:
        for source in {source for arm in arms for source in (arm.observation, arm.reward)} - {RAW_OBSERVATION}:
            setup.checker.check(source)
    except ProgramError:
        return False
    return all(static_signature(arm.learner) in shapes and has_relay_source(planner.folder, arm) for arm in arms)


def _add_test(planner: Planner, hypothesis: Hypothesis) -> bool:
    """Add both arms of the hypothesis to the wave and the bank. Return False, and add neither, if they do not fit."""
    reference = planner.bank.get(hypothesis.reference.id, Candidate(hypothesis.reference, Origin("memory")))
    axis, reference_origin = hypothesis.explanation.axis, reference.origin
    origin = Origin(
        "test",
        (reference.design.id,),
        hypothesis.explanation.claim,
        prediction=reference_origin.prediction,
        domain={} if axis == "learner" else reference_origin.domain,
    )
    treatment = planner.bank.get(hypothesis.treatment.id, Candidate(hypothesis.treatment, origin))
    arms = [(reference, "reference"), (treatment, "treatment")]
    return planner.slots.add(*arms) and all(planner.offer(*arm) for arm in arms)
