"""Fills a wave's last slots with untrained designs from the bank, and with new combinations of the bank's programs.

The designs are chosen by the rule in `coverage`, or at random in the FARL paper's ablation A3 (`diversity=false`).
"""

import dataclasses
import itertools
from collections import Counter
from typing import get_args

import numpy as np

from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration
from farl_jax.learners import NETWORK_SIZES, Learner, Profile, network_size_of, profile_has_effect, with_network_size
from farl_jax.methods.farl.bank import Component, Kind, components, pool
from farl_jax.methods.farl.coverage import Key, Traits, keys, next_to_cover
from farl_jax.methods.farl.planner import Planner
from farl_jax.methods.farl.scientific_memory import GENERATOR_FINDINGS
from farl_jax.programs.source import program_id
from farl_jax.proposers.checking import exploration_for, reward_size
from farl_jax.runs.entries import Candidate, Origin

_MAX_POOL_SIZE = 8  # The limit for each kind of program, so that the combinations stay few enough to list.


def traits(planner: Planner, candidate: Candidate) -> Traits:
    """Return the components of a candidate that coverage counts."""
    (design, origin), setup = candidate, planner.setup
    view = "raw"
    if design.observation != RAW_OBSERVATION:
        width = setup.checker.check(design.observation).width
        view = "augmented" if width > setup.description.interface.visible else "subset"
    template = next(learner for learner in setup.learners if learner.name == design.learner.name)
    observation, reward = program_id(design.observation), program_id(design.reward)
    family = origin.prediction.family if origin.prediction else reward
    network = network_size_of(design.learner, template)
    return Traits(template.name, view, family, design.exploration.profile, network, observation, reward)


def pools(planner: Planner) -> dict[Kind, list[Component]]:
    """Return the observation programs and the reward programs that may be recombined, each best first.

    The active programs are those of this wave, of the best design, and of both arms of every finished test, whichever
    arm won. Without the `diversity` mechanism, tests do not count and no program is revived.
    """
    diverse = planner.setup.mechanisms.diversity
    order = [*(entry.design.id for entry in planner.best), *planner.slots.candidates, *planner.bank]
    failed = {entry.design.id for entry in planner.entries if entry.status != "ok"}
    designs = [planner.bank[design_id] for design_id in dict.fromkeys(order) if design_id not in failed]
    tested = [arm for hypothesis in planner.memory.values() if hypothesis.tests and diverse for arm in hypothesis.arms]
    active = {*planner.slots.candidates, *order[:1], *tested}
    return {kind: pool(components(kind, designs, active), revive=diverse)[:_MAX_POOL_SIZE] for kind in get_args(Kind)}


def cover(planner: Planner) -> None:
    """Fill the free slots, first with banked designs that have never trained, and then with recombinations."""
    trained = {entry.design.id for entry in planner.entries}
    if planner.setup.mechanisms.diversity and planner.slots.free:
        _fill(planner, [candidate for design_id, candidate in planner.bank.items() if design_id not in trained])
    if planner.slots.free:
        _fill(planner, [candidate for candidate in _combinations(planner) if candidate.design.id not in planner.bank])


def _fill(planner: Planner, options: list[Candidate]) -> None:
    """Add options to the wave one at a time, until it is full or none of them fits."""
    used = {entry.design.id: entry.candidate for entry in planner.entries} | planner.slots.candidates
    counts: Counter[Key] = Counter(key for candidate in used.values() for key in keys(traits(planner, candidate)))
    options = [candidate for candidate in options if candidate.design.id not in used]
    option_keys, rng = [keys(traits(planner, option)) for option in options], np.random.default_rng(planner.next_seed())
    while planner.slots.free and options:
        i = (
            next_to_cover(option_keys, counts)
            if planner.setup.mechanisms.diversity
            else int(rng.integers(len(options)))
        )
        option, covered, shape_count = options.pop(i), option_keys.pop(i), len(planner.slots.shapes)
        if placed := planner.slots.fits_shapes(option.design.learner) and planner.offer(option, "coverage"):
            counts.update(covered)
        # The wave may have reached its limit on learner shapes, so drop the options that no longer fit.
        if not placed or len(planner.slots.shapes) > shape_count:
            fits_shapes = {
                learner: planner.slots.fits_shapes(learner) for learner in {o.design.learner for o in options}
            }
            fitting = [j for j, other in enumerate(options) if fits_shapes[other.design.learner]]
            options, option_keys = [options[j] for j in fitting], [option_keys[j] for j in fitting]


def _combinations(planner: Planner) -> list[Candidate]:
    """Return the combinations of a pooled reward, a pooled observation, a learner and an exploration profile.

    The best components come first, so that they win ties in coverage. Profiles that would not affect the learner are
    left out.
    """
    setup, programs, options = planner.setup, pools(planner), []
    evidence, steps = planner.evidence(GENERATOR_FINDINGS), planner.request("fresh", 0, GENERATOR_FINDINGS).steps
    profiles = get_args(Profile) if setup.mechanisms.solver_search else ("native",)
    explorations = [exploration_for(profile, evidence, 1.0) for profile in profiles]
    for reward in programs["reward"]:
        holder, origin = reward.holder
        reward_scale = reward_size(setup.checker.check(holder.reward), holder.weights)
        for observation, learner, exploration in itertools.product(
            programs["observation"], _learner_options(planner, holder), explorations
        ):
            if exploration == Exploration() or profile_has_effect(learner, exploration.profile, steps):
                novelty = exploration.novelty and dataclasses.replace(exploration.novelty, weight=reward_scale)
                design = Design(
                    observation.source,
                    reward.source,
                    learner,
                    holder.weights,
                    Exploration(exploration.profile, novelty),
                )
                parents = tuple(dict.fromkeys([holder.id, observation.holder.design.id]))
                operator = "revive" if "revived" in (reward.status, observation.status) else "recombine"
                domain = origin.domain if learner.name == holder.learner.name else {}
                rationale = "the first parent's reward with the last one's observation"
                options.append(Candidate(design, Origin(operator, parents, rationale, origin.prediction, domain)))
    return options


def _learner_options(planner: Planner, holder: Design) -> list[Learner]:
    """Return the learners to combine with the reward of the design `holder`, among those that fit the wave.

    They are the holder's own learner on each network, and the other learners with its discount and episode limit.
    Without `solver_search`, only the search's fixed learner is returned.
    """
    if not planner.setup.mechanisms.solver_search:
        return list(planner.setup.learners)
    original, options = holder.learner, []
    for template in planner.setup.learners:
        if template.name == original.name:
            options += [
                dataclasses.replace(original, hidden=with_network_size(template, name).hidden) for name in NETWORK_SIZES
            ]
        else:
            options.append(dataclasses.replace(template, gamma=original.gamma, episode_limit=original.episode_limit))
    options.sort(key=lambda learner: learner != original)
    return [learner for learner in options if planner.slots.fits_shapes(learner)]
