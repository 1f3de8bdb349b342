"""The choice among a training's last checkpoints."""

import dataclasses

import jax
import numpy as np
import planted

from farl_jax import load_task
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.designs.results import Score
from farl_jax.learners import A2C
from farl_jax.population import wave as waves
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.programs.checker import Checker
from farl_jax.tasks.rollouts import Stream, random_rollouts


def test_each_lane_delivers_the_policy_of_its_best_late_checkpoint_and_a_tie_goes_to_the_last(monkeypatch):
    outcomes, seen, saves = iter([(0, 1), (3, 1), (2, 1), (7, 7)]), [], []

    def score(task, lanes, policies, *_):
        seen.append(policies)
        return [(Score([outcome], {}, 5), None) for outcome in next(outcomes)]

    monkeypatch.setattr(waves, "score_policies", score)
    task, design = (
        load_task(planted.corridor(3, False)),
        Design(RAW_OBSERVATION, "reward = lambda step: step.action", A2C()),
    )
    wave = waves.Wave([Lane(design, 0), Lane(design, 1)], 1280, EvaluationSpec(0, Stream.SELECTION, 1), checkpoints=3)
    with Checker.from_probe(task.interface, random_rollouts(task, 0, 16)) as checker:
        (group,) = waves.train_wave(task, wave, checker.check, save=saves.append)
        assert [(r.score.mean, r.score.steps, r.policy_steps) for r in group.results] == [(3, 15, 1152), (1, 15, None)]
        assert len(seen) == 3 and not saves
        for row, checkpoint in enumerate((1, 2)):
            jax.tree.map(
                lambda x, y, row=row: np.testing.assert_array_equal(x[row], y), group.policy, seen[checkpoint][row]
            )
        (group,) = waves.train_wave(task, dataclasses.replace(wave, checkpoints=1), checker.check, save=saves.append)
    assert [r.score.mean for r in group.results] == [7, 7] and len(saves) == 1
