"""New designs from the bank's components, chosen for coverage, or at random in ablation A3."""

import dataclasses
import itertools
from collections import Counter
from typing import get_args

import numpy as np

from farl_jax.learners import NETWORKS, Learner, network_of, with_network
from farl_jax.learners.profiles import Profile, takes_effect
from farl_jax.methods.farl.bank import Component, Kind, components, pool
from farl_jax.methods.farl.coverage import Key, Traits, keys, next_to_cover
from farl_jax.methods.farl.memory import GENERATOR_VIEW
from farl_jax.methods.farl.turn import Turn
from farl_jax.population.design import RAW_OBSERVATION, Design, Exploration
from farl_jax.programs.source import program_id
from farl_jax.proposers.checking import exploration_for, reward_size
from farl_jax.runs.entries import Candidate, Origin

_POOL = 8  # of each kind of program, so that the combinations stay few enough to list


def traits(turn: Turn, candidate: Candidate) -> Traits:
    (design, origin), setup = candidate, turn.setup
    view = "raw"
    if design.observation != RAW_OBSERVATION:
        width = setup.checker.check(design.observation).width
        view = "augmented" if width > setup.brief.interface.visible else "subset"
    template = next(learner for learner in setup.learners if learner.name == design.learner.name)
    observation, reward = program_id(design.observation), program_id(design.reward)
    family = origin.prediction.family if origin.prediction else reward
    network = network_of(design.learner, template)
    return Traits(template.name, view, family, design.exploration.profile, network, observation, reward)


def pools(turn: Turn) -> dict[Kind, list[Component]]:
    """Active are the programs of this wave, of the incumbent and of both arms of every test, whichever won."""
    diverse = turn.setup.mechanisms.diversity
    order = [*(entry.design.id for entry in turn.best), *turn.slate.candidates, *turn.bank]
    failed = {entry.design.id for entry in turn.entries if entry.status != "ok"}
    designs = [turn.bank[name] for name in dict.fromkeys(order) if name not in failed]
    tested = [arm for found in turn.memory.values() if found.tests and diverse for arm in found.arms]
    active = {*turn.slate.candidates, *order[:1], *tested}
    return {kind: pool(components(kind, designs, active), revive=diverse)[:_POOL] for kind in get_args(Kind)}


def cover(turn: Turn) -> None:
    """Fill the free places: with proposals that are still waiting for one, and then with recombinations."""
    trained = {entry.design.id for entry in turn.entries}
    if turn.setup.mechanisms.diversity and turn.slate.free:
        _fill(turn, [candidate for name, candidate in turn.bank.items() if name not in trained])
    if turn.slate.free:
        _fill(turn, [candidate for candidate in _combinations(turn) if candidate.design.id not in turn.bank])


def _fill(turn: Turn, options: list[Candidate]) -> None:
    used = {entry.design.id: entry.candidate for entry in turn.entries} | turn.slate.candidates
    counts: Counter[Key] = Counter(key for candidate in used.values() for key in keys(traits(turn, candidate)))
    options = [candidate for candidate in options if candidate.design.id not in used]
    covers, rng = [keys(traits(turn, option)) for option in options], np.random.default_rng(turn.next_seed())
    while turn.slate.free and options:
        i = next_to_cover(covers, counts) if turn.setup.mechanisms.diversity else int(rng.integers(len(options)))
        option, covered, shapes = options.pop(i), covers.pop(i), len(turn.slate.shapes)
        if placed := turn.slate.has_room(option.design.learner) and turn.offer(option, "coverage"):
            counts.update(covered)
        if not placed or len(turn.slate.shapes) > shapes:
            room = {learner: turn.slate.has_room(learner) for learner in {o.design.learner for o in options}}
            kept = [j for j, other in enumerate(options) if room[other.design.learner]]
            options, covers = [options[j] for j in kept], [covers[j] for j in kept]


def _combinations(turn: Turn) -> list[Candidate]:
    """Best components first, so that ties in coverage go to them."""
    setup, found, options = turn.setup, pools(turn), []
    evidence, steps = turn.evidence(GENERATOR_VIEW), turn.request("fresh", 0, GENERATOR_VIEW).steps
    profiles = get_args(Profile) if setup.mechanisms.solver_search else ("native",)
    explorations = [exploration_for(profile, evidence, 1.0) for profile in profiles]
    for reward in found["reward"]:
        holder, origin = reward.holder
        size = reward_size(setup.checker.check(holder.reward), holder.weights)
        for view, learner, exploration in itertools.product(found["observation"], _solvers(turn, holder), explorations):
            if exploration == Exploration() or takes_effect(learner, exploration.profile, steps):
                novelty = exploration.novelty and dataclasses.replace(exploration.novelty, weight=size)
                design = Design(
                    view.source, reward.source, learner, holder.weights, Exploration(exploration.profile, novelty)
                )
                parents = tuple(dict.fromkeys([holder.id, view.holder.design.id]))
                operator = "revive" if "revived" in (reward.status, view.status) else "recombine"
                domain = origin.domain if learner.name == holder.learner.name else {}
                rationale = "the first parent's reward with the last one's observation"
                options.append(Candidate(design, Origin(operator, parents, rationale, origin.prediction, domain)))
    return options


def _solvers(turn: Turn, holder: Design) -> list[Learner]:
    """The reward's own learner on each network, and the others with its discount and episode limit."""
    if not turn.setup.mechanisms.solver_search:
        return list(turn.setup.learners)
    own, solvers = holder.learner, []
    for template in turn.setup.learners:
        if template.name == own.name:
            solvers += [dataclasses.replace(own, hidden=with_network(template, name).hidden) for name in NETWORKS]
        else:
            solvers.append(dataclasses.replace(template, gamma=own.gamma, episode_limit=own.episode_limit))
    solvers.sort(key=lambda learner: learner != own)
    return [learner for learner in solvers if turn.slate.has_room(learner)]
