"""The sizes of pretraining and of a round."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Ge, Le

from farl_jax.learners.settings import Count, Rate

Episodes = Annotated[int, Ge(1), Le(4096)]


@dataclass(frozen=True)
class Pretraining:
    """`demonstrations` is for each atomic task. The backbone and then the termination head get `updates` each."""

    demonstrations: Episodes
    updates: Annotated[int, Ge(1), Le(10**7)]
    batch_size: Count = 256
    learning_rate: Rate = 3e-3
    seed: Annotated[int, Ge(0), Le(2**31 - 1)] = 0


@dataclass(frozen=True)
class Budget:
    """A round executes each seen composite task `rollouts` times, and scores every one on `held_out_episodes`.

    Each adapter practises for `steps`, with `checkpoints`, which are validated on up to `validation_states` of each
    bottleneck. `worlds` are executed at a time. `ppo` changes the learner's settings.
    """

    pretraining: Pretraining
    rollouts: Episodes
    held_out_episodes: Episodes
    steps: Annotated[int, Ge(1), Le(10**9)]
    checkpoints: Annotated[int, Ge(1), Le(1000)]
    validation_states: Episodes
    worlds: Episodes
    ppo: dict[str, Any] = field(default_factory=dict)
