"""Exploration profiles (FARL, Table A9): what each does to a learner's settings at a given depth."""

import dataclasses
from typing import Literal

from farl_jax.learners import PPO, SAC, TD3, Learner
from farl_jax.learners.off_policy import OffPolicy

Profile = Literal["native", "entropy", "coverage", "long_warmup", "novelty", "targeted_novelty"]
NOVELTY_PROFILES: tuple[Profile, ...] = ("novelty", "targeted_novelty")


def explored(learner: Learner, profile: Profile, steps: int) -> Learner:
    """The settings that a lane of `steps` runs with. A profile with no branch for the learner changes nothing."""
    changes: dict[str, float] = {}
    if profile in ("entropy", "coverage"):
        if isinstance(learner, PPO):
            changes["entropy_coefficient"] = max(learner.entropy_coefficient, 0.005 if profile == "entropy" else 0.01)
        if isinstance(learner, SAC):
            changes["initial_alpha"] = 0.1 if profile == "entropy" else 0.2
    if isinstance(learner, OffPolicy):
        warmup = learner.warmup
        if profile == "coverage":
            warmup = max(1000, steps // 4)
        if profile == "long_warmup" and isinstance(learner, SAC | TD3):
            warmup = max(5000, steps // 5)
        changes["warmup"] = warmup if warmup < steps else steps // 4  # the paper's fallback for short rungs
    return dataclasses.replace(learner, **changes)  # type: ignore[arg-type]


def takes_effect(learner: Learner, profile: Profile, steps: int) -> bool:
    return profile in NOVELTY_PROFILES or explored(learner, profile, steps) != explored(learner, "native", steps)
