"""From a request to checked designs: propose, check, and send what fails back for repair."""

import dataclasses

from farl_jax.errors import UserError, unknown
from farl_jax.learners import make_learner
from farl_jax.learners.settings import tunable
from farl_jax.population.design import RAW_OBSERVATION, Design
from farl_jax.programs.checker import Checker
from farl_jax.programs.contract import ProgramError, is_summed
from farl_jax.programs.program import Program
from farl_jax.proposers.request import Proposal, Proposer, Request
from farl_jax.runs.entries import Candidate, Origin, Refusal


def fulfil(request: Request, proposer: Proposer, checker: Checker) -> tuple[list[Candidate], list[Refusal]]:
    """The designs that pass, and every refusal on the way."""
    candidates, refusals = [], []
    pending = [(answer, 0) for answer in proposer.propose(request)[: request.count]]
    while pending:
        answer, repairs = pending.pop(0)
        if isinstance(answer, Refusal):
            refusals.append(answer)
            continue
        try:
            design = _design(answer, request, checker)
        except UserError as error:
            refusals.append(Refusal(str(error), answer.reward))
            if repairs < proposer.repairs:
                seed = (*request.seed, len(refusals))
                again = dataclasses.replace(request, count=1, seed=seed, repair=(answer, str(error)))
                pending += [(mended, repairs + 1) for mended in proposer.propose(again)[:1]]
        else:
            parents = tuple(parent.design.id for parent in request.parents)
            candidates.append(Candidate(design, Origin(request.operator, parents, answer.rationale)))
    return candidates, refusals


def check_weights(weights: dict[str, float], rewards: list[Program]) -> None:
    terms = sorted({name for program in rewards for name in program.terms if is_summed(name)})
    for name in weights:
        if name not in terms:
            raise UserError(unknown("summed term", name, terms))


def _design(proposal: Proposal, request: Request, checker: Checker) -> Design:
    templates = {learner.name: learner for learner in request.learners}
    if proposal.learner not in templates:
        raise UserError(unknown("learner", proposal.learner, templates))
    template = templates[proposal.learner]
    for name in proposal.hyperparameters:
        if name not in tunable(template):
            raise UserError(unknown(f"hyperparameter of {template.name}", name, tunable(template)))
    learner = make_learner(template.name, dataclasses.asdict(template) | proposal.hyperparameters, "")
    observation = request.observation or proposal.observation
    if observation != RAW_OBSERVATION:
        require(checker, observation, "observe", "the observation program")
    check_weights(proposal.weights, [require(checker, proposal.reward, "reward", "the reward program")])
    return Design(observation, proposal.reward, learner, proposal.weights)


def require(checker: Checker, source: str, function: str | None, label: str) -> Program:
    """A checked program that defines `function`, if one is named. A refusal starts with `label`."""
    try:
        program = checker.check(source)
    except ProgramError as error:
        raise ProgramError(f"{label}: {error}") from None
    if function and not {"observe": program.width, "reward": program.terms}[function]:
        raise ProgramError(f"{label}: it does not define `{function}`")
    return program
