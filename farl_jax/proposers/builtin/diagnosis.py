"""The built-in proposer's diagnosis, which follows fixed rules (FARL, Table A7).

Each rule reads the report on one trained design. If it recognises a symptom, it yields an explanation with a change
that would test it. `RULES` assigns the rules to FARL's three roles.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from farl_jax.designs.design import Design
from farl_jax.learners import Profile, profile_has_effect
from farl_jax.programs.contract import is_summed
from farl_jax.proposers.builtin import observations, recipe, rewards, solvers
from farl_jax.proposers.builtin.analysis import Analysis, analyse
from farl_jax.proposers.builtin.features import round_significant
from farl_jax.proposers.builtin.lessons import apply_finding, ruled_out
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Report, Role, Suggestion
from farl_jax.proposers.request import MILESTONE, OUTCOME, TRAINING_OUTCOME, Proposal
from farl_jax.runs.hypotheses import Axis, Explanation

Suggestions = Iterator[Suggestion]


@dataclass(frozen=True)
class Case:
    """One design under diagnosis, with everything that a rule needs in order to make suggestions about it."""

    inquiry: DiagnosisRequest
    report: Report
    analysis: Analysis
    rng: np.random.Generator

    @property
    def design(self) -> Design:
        return self.report.entry.design

    @property
    def unchanged(self) -> Proposal:
        """The design as a proposal, to which a rule applies its change."""
        return Proposal.of(self.design, self.inquiry.learners)

    @property
    def paid(self) -> dict[str, float]:
        """The weighted mean per step of each summed reward term, late in training."""
        return {name: change.late for name, change in self.report.terms.items() if is_summed(name)}

    @property
    def metric(self) -> str:
        """The metric that a test should raise. It is the outcome, unless a success rate is too near 0 or 1 to move.

        Near 1 it is the outcome in training, and near 0 it is the rate of the frontier milestone, if there is one.
        """
        score, frontier = self.report.entry.score, self.report.frontier
        if not self.analysis.graded and score > 0.9:
            return TRAINING_OUTCOME
        return MILESTONE + frontier if frontier and not self.analysis.graded and score < 0.1 else OUTCOME

    def suggest(self, kind: str, claim: str, axis: Axis, value: float, observed: str = "", **change: Any) -> Suggestion:
        """Return a suggestion about this design.

        `kind`, `claim`, `axis`, `value` and `observed` are fields of `Explanation`. `change` has the fields of
        `Proposal` to replace, and may also have a relay's `readiness`, or a `metric` to use instead of the default.
        """
        readiness, metric = change.pop("readiness", ""), change.pop("metric", self.metric)
        explanation = Explanation(
            kind=kind,
            claim=claim,
            axis=axis,
            metric=metric,
            prediction=f"the change of {axis} raises {metric}, on average and on most paired seeds",
            falsifier=f"{metric} is lower with the change, on average and on most paired seeds",
            observed=observed,
            alternative=f"the limit lies elsewhere than in the {axis}, or the design only needs longer",
            value=value,
        )
        return Suggestion(self.design.id, explanation, dataclasses.replace(self.unchanged, **change), readiness)

    def scaled(self, factors: dict[str, float]) -> dict[str, float]:
        """Return the design's term weights, with the named ones multiplied by these factors."""
        weights = self.design.weights
        return weights | {name: round_significant(weights.get(name, 1.0) * factor) for name, factor in factors.items()}

    def settings(self, **factors: float) -> dict[str, Any]:
        """Return the design's hyperparameters, with the named ones multiplied by these factors and capped at 1."""
        settings = self.unchanged.hyperparameters
        return settings | {
            name: min(1.0, round_significant(settings[name] * factor)) for name, factor in factors.items()
        }


def farmed_reward(case: Case) -> Suggestions:
    """If the return is high without progress on the task, suggest removing the term that gives the most reward.

    If no term would be left, a fresh reward is suggested instead.
    """
    if not case.report.farmed:
        return
    term = max(case.paid, key=lambda name: case.paid[name])
    observed = f"{term} pays {case.paid[term]:.3g} a step, while the outcome stays at {case.report.entry.score:.3g}"
    change: dict[str, Any] = {"weights": case.scaled({term: 0.0})}
    if not any(change["weights"].get(name, 1.0) for name in case.paid):
        terms = rewards.fresh(case.analysis, case.rng)
        change = {"reward": recipe.render(terms), "weights": {}}
    claim = f"The term {term} can be farmed without progress, and the policy does that in place of the task."
    yield case.suggest("farmed reward", claim, "reward", 4, observed, **change)


def heavy_penalties(case: Case) -> Suggestions:
    """If the penalties exceed 30% of the gains, suggest reducing their weights."""
    costs = {name: -mean for name, mean in case.paid.items() if mean < 0}
    gains = sum(mean for mean in case.paid.values() if mean > 0)
    if gains and sum(costs.values()) > 0.3 * gains:
        observed = f"penalties cost {sum(costs.values()):.3g} a step, against gains of {gains:.3g}"
        claim = f"The penalties ({', '.join(costs)}) discourage the actions that progress needs."
        weights = case.scaled(dict.fromkeys(costs, 0.4))
        yield case.suggest("heavy penalties", claim, "reward", 1.8, observed, weights=weights)


def unsteady_policy(case: Case) -> Suggestions:
    """Suggest a lower learning rate if updates overshoot, and less entropy if only the noisy policy succeeds."""
    report, kl = case.report, case.report.learner_metrics.get("approx_kl")
    collapsed = [name for name, stage in report.stages.items() if stage.dynamics == "collapse"]
    if collapsed or (kl and kl.late > 0.05):
        observed = f"the rate of {collapsed[0]} collapses" if collapsed else "updates move the policy by over 0.05 nats"
        claim, settings = "Updates are too large, and undo what was learned.", case.settings(learning_rate=0.4)
        yield case.suggest("large updates", claim, "hyperparameters", 2, observed, hyperparameters=settings)
    worse_in_evaluation = (
        report.outcome and not case.analysis.graded and report.outcome.late > report.entry.score + 0.25
    )
    if report.outcome and worse_in_evaluation and "entropy_coefficient" in case.unchanged.hyperparameters:
        observed = f"training succeeds at {report.outcome.late:.2g}, the evaluation at {report.entry.score:.2g}"
        claim, settings = "The policy relies on its own noise to get unstuck.", case.settings(entropy_coefficient=0.2)
        yield case.suggest("reliance on noise", claim, "hyperparameters", 2, observed, hyperparameters=settings)


def slow_learning(case: Case) -> Suggestions:
    """Suggest a higher learning rate, or a wider network if the outcome is not rising, and also a higher gamma."""
    outcome = case.report.outcome
    observed = f"the outcome in training goes from {outcome.early:.3g} to {outcome.late:.3g}" if outcome else ""
    if outcome is None or outcome.late > outcome.early:
        claim, settings = "Learning is sound, and limited by its step size.", case.settings(learning_rate=1.7)
        yield case.suggest("small updates", claim, "hyperparameters", 1.2, observed, hyperparameters=settings)
    else:
        claim = "The network is too small for a better policy."
        yield case.suggest("small network", claim, "network", 0.9, observed, network="wide")
    settings = case.unchanged.hyperparameters | {"gamma": round((1 + case.design.learner.gamma) / 2, 5)}
    claim = "The discount hides what an action costs or gains later."
    yield case.suggest("short horizon", claim, "hyperparameters", 0.8, hyperparameters=settings)


def unseen_frontier(case: Case) -> Suggestions:
    """If training seldom reaches the frontier milestone, suggest other exploration profiles."""
    report, frontier = case.report, case.report.frontier
    if frontier is None or (rate := report.stages[frontier].training.late) > 0.2:
        return
    observed = f"{frontier} is reached in {rate:.1%} of late training episodes"
    profiles: tuple[Profile, ...] = ("novelty", "coverage", "targeted_novelty")
    for profile in profiles:
        if profile != case.unchanged.exploration and profile_has_effect(
            case.design.learner, profile, case.inquiry.steps
        ):
            claim = f"Exploration is too narrow to find {frontier}, and the {profile} profile widens it."
            yield case.suggest(
                f"narrow exploration ({profile})", claim, "exploration", 2, observed, exploration=profile
            )


def rare_practice(case: Case) -> Suggestions:
    """Suggest a relay if an earlier policy reaches a milestone, and this design seldom reaches the next one."""
    stages, start = case.report.stages, case.report.relay_from
    if start and (events := next((s.events for s in case.analysis.subgoals if s.name == start), None)):
        following = list(stages)[list(stages).index(start) + 1]
        if (rate := stages[following].training.late) < 0.5:
            readiness = recipe.render([recipe.Term("ready", 1.0, events[0].signal.code)])
            claim = f"The learner gets past {start} too rarely or too late to practise {following}."
            observed = f"{following} is reached in {rate:.1%} of late training episodes"
            metric = MILESTONE + following
            yield case.suggest("rare practice", claim, "relay", 2.5, observed, readiness=readiness, metric=metric)


def poor_representation(case: Case) -> Suggestions:
    """Suggest derived observation features, unless late training never reaches the frontier milestone.

    Useful events then occur, but the policy may be unable to recognise them in its observation.
    """
    report, interface = case.report, case.inquiry.evidence.description.interface
    if report.frontier is None or report.stages[report.frontier].training.late > 0:
        observation = observations.augmented(case.analysis, interface, case.rng, case.design.reward)
        claim = "The policy's input hides the relations that mark better episodes, and derived features expose them."
        if observation != case.design.observation:
            yield case.suggest("poor representation", claim, "observation", 1.1, observation=observation)


def missing_incentive(case: Case) -> Suggestions:
    """Suggest adding a term for something that distinguishes better episodes and that the reward ignores."""
    if (terms := recipe.parse(case.design.reward)) and not case.report.farmed:
        for new in rewards.additions(terms, case.analysis, case.rng)[:1]:
            claim, reward = f"The reward lacks a term for {new[0].name}.", recipe.render([*terms, *new])
            yield case.suggest(f"missing term ({new[0].name})", claim, "reward", 1.5, reward=reward)


def earlier_findings(case: Case) -> Suggestions:
    """Suggest the changes that were supported on other designs, where they apply to this one."""
    for lesson in case.inquiry.evidence.lessons:
        if changed := apply_finding(case.unchanged, lesson):
            earlier, observed = lesson.hypothesis.explanation, f"{lesson.hypothesis.id} was supported on another design"
            yield case.suggest(earlier.kind, earlier.claim, earlier.axis, 3, observed, **vars(changed))


def rival_explanations(case: Case) -> Suggestions:
    """Suggest the opposite of adding to the reward or blaming the programs: drop a term, or change the learner."""
    magnitudes = {name: abs(mean) for name, mean in case.paid.items() if mean}
    if len(magnitudes) > 2:
        term = min(magnitudes, key=lambda name: magnitudes[name])
        claim, weights = f"The term {term} only distracts from the others.", case.scaled({term: 0.0})
        observed = f"it is the smallest, at {magnitudes[term]:.3g} a step"
        yield case.suggest(f"needless term ({term})", claim, "reward", 1, observed, weights=weights)
    blamed = {other.explanation.axis for other in case.inquiry.others if other.subject == case.design.id}
    if rivals := [learner for learner in case.inquiry.learners if learner.name != case.design.learner.name]:
        claim = f"The programs are sound, and {rivals[0].name} learns more from them."
        change: dict[str, Any] = {
            "learner": rivals[0].name,
            "hyperparameters": solvers.transferable_settings(case.design.learner),
            "network": "default",
        }
        no_progress = case.report.entry.score <= case.inquiry.evidence.probe.outcome.mean()
        value = 1.3 if blamed <= {"reward", "observation"} or no_progress else 0.7
        yield case.suggest("wrong learner", claim, "learner", value, **change)


RULES: dict[Role, tuple[Callable[[Case], Suggestions], ...]] = {
    "planner": (rare_practice, unseen_frontier, missing_incentive, poor_representation),
    "diagnosis": (farmed_reward, unsteady_policy, heavy_penalties, slow_learning),
    "critic": (earlier_findings, rival_explanations),
}


def diagnose(inquiry: DiagnosisRequest) -> list[Suggestion]:
    """Return the suggestions of the request's role, the most informative first.

    Those that earlier tests have ruled out, or whose axis the request does not allow, are left out.
    """
    analysis, suggestions = analyse(inquiry.evidence), []
    for i, report in enumerate(inquiry.reports):
        case = Case(inquiry, report, analysis, np.random.default_rng([*inquiry.seed, i]))
        scope = case.design.learner.name, case.design.reward, inquiry.evidence.lessons
        for rule in RULES[inquiry.role]:
            suggestions += [s for s in rule(case) if not ruled_out(s.explanation.kind, *scope)]
    suggestions = [suggestion for suggestion in suggestions if suggestion.explanation.axis in inquiry.axes]
    return sorted(suggestions, key=lambda suggestion: -suggestion.explanation.value)
