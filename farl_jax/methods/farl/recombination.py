"""New designs from the bank's components, chosen for coverage, or at random in ablation A3."""

import dataclasses
import itertools
from collections import Counter
from typing import get_args

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration
from farl_jax.learners import NETWORKS, Learner, Profile, network_of, profile_has_effect, with_network
from farl_jax.methods.farl.bank import Component, Kind, components, pool
from farl_jax.methods.farl.coverage import Key, Traits, keys, next_to_cover
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.scientific_memory import GENERATOR_VIEW
from farl_jax.programs.source import program_id
from farl_jax.proposers.checking import exploration_for, reward_size
from farl_jax.runs.entries import Candidate, Origin

_POOL = 8  # of each kind of program, so that the combinations stay few enough to list


def traits(planner: Planner, candidate: Candidate) -> Traits:
    (design, origin), setup = candidate, planner.setup
    view = "raw"
    if design.observation != RAW_OBSERVATION:
        width = setup.checker.check(design.observation).width
        view = "augmented" if width > setup.description.interface.visible else "subset"
    template = next(learner for learner in setup.learners if learner.name == design.learner.name)
    observation, reward = program_id(design.observation), program_id(design.reward)
    family = origin.prediction.family if origin.prediction else reward
    network = network_of(design.learner, template)
    return Traits(template.name, view, family, design.exploration.profile, network, observation, reward)


def pools(planner: Planner) -> dict[Kind, list[Component]]:
    """Active are the programs of this wave, of the incumbent and of both arms of every test, whichever won."""
    diverse = planner.setup.mechanisms.diversity
    order = [*(entry.design.id for entry in planner.best), *planner.slots.candidates, *planner.bank]
    failed = {entry.design.id for entry in planner.entries if entry.status != "ok"}
    designs = [planner.bank[name] for name in dict.fromkeys(order) if name not in failed]
    tested = [arm for found in planner.memory.values() if found.tests and diverse for arm in found.arms]
    active = {*planner.slots.candidates, *order[:1], *tested}
    return {kind: pool(components(kind, designs, active), revive=diverse)[:_POOL] for kind in get_args(Kind)}


def cover(planner: Planner) -> None:
    """Fill the free places: with proposals that are still waiting for one, and then with recombinations."""
    trained = {entry.design.id for entry in planner.entries}
    if planner.setup.mechanisms.diversity and planner.slots.free:
        _fill(planner, [candidate for name, candidate in planner.bank.items() if name not in trained])
    if planner.slots.free:
        _fill(planner, [candidate for candidate in _combinations(planner) if candidate.design.id not in planner.bank])


def _fill(planner: Planner, options: list[Candidate]) -> None:
    used = {entry.design.id: entry.candidate for entry in planner.entries} | planner.slots.candidates
    counts: Counter[Key] = Counter(key for candidate in used.values() for key in keys(traits(planner, candidate)))
    options = [candidate for candidate in options if candidate.design.id not in used]
    covers, rng = [keys(traits(planner, option)) for option in options], np.random.default_rng(planner.next_seed())
    while planner.slots.free and options:
        i = next_to_cover(covers, counts) if planner.setup.mechanisms.diversity else int(rng.integers(len(options)))
        option, covered, shapes = options.pop(i), covers.pop(i), len(planner.slots.shapes)
        if placed := planner.slots.has_room(option.design.learner) and planner.offer(option, "coverage"):
            counts.update(covered)
        if not placed or len(planner.slots.shapes) > shapes:
            room = {learner: planner.slots.has_room(learner) for learner in {o.design.learner for o in options}}
            kept = [j for j, other in enumerate(options) if room[other.design.learner]]
            options, covers = [options[j] for j in kept], [covers[j] for j in kept]


def _combinations(planner: Planner) -> list[Candidate]:
    """Best components first, so that ties in coverage go to them."""
    setup, found, options = planner.setup, pools(planner), []
    evidence, steps = planner.evidence(GENERATOR_VIEW), planner.request("fresh", 0, GENERATOR_VIEW).steps
    profiles = get_args(Profile) if setup.mechanisms.solver_search else ("native",)
    explorations = [exploration_for(profile, evidence, 1.0) for profile in profiles]
    for reward in found["reward"]:
        holder, origin = reward.holder
        size = reward_size(setup.checker.check(holder.reward), holder.weights)
        for view, learner, exploration in itertools.product(
            found["observation"], _solvers(planner, holder), explorations
        ):
            if exploration == Exploration() or profile_has_effect(learner, exploration.profile, steps):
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


def _solvers(planner: Planner, holder: Design) -> list[Learner]:
    """The reward's own learner on each network, and the others with its discount and episode limit."""
    if not planner.setup.mechanisms.solver_search:
        return list(planner.setup.learners)
    own, solvers = holder.learner, []
    for template in planner.setup.learners:
        if template.name == own.name:
            solvers += [dataclasses.replace(own, hidden=with_network(template, name).hidden) for name in NETWORKS]
        else:
            solvers.append(dataclasses.replace(template, gamma=own.gamma, episode_limit=own.episode_limit))
    solvers.sort(key=lambda learner: learner != own)
    return [learner for learner in solvers if planner.slots.has_room(learner)]
