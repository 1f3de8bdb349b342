"""The settings that the `budget` key of the `pretrain` and `evolve` commands gives."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Ge, Le

from farl_jax.learners.settings import Count, Rate

Episodes = Annotated[int, Ge(1), Le(4096)]


@dataclass(frozen=True)
class Pretraining:
    """The settings with which a backbone is pretrained on demonstrations.

    Attributes:
        demonstrations: The number of demonstrations of each atomic task.
        updates: The number of gradient steps for the backbone, and then again for the termination head.
        batch_size: The number of frames in each gradient step.
        learning_rate: The peak of the one-cycle learning rate schedule.
        seed: The pretraining's seed. It is separate from the run's, so that runs on different seeds share a backbone.
    """

    demonstrations: Episodes
    updates: Annotated[int, Ge(1), Le(10**7)]
    batch_size: Count = 256
    learning_rate: Rate = 3e-3
    seed: Annotated[int, Ge(0), Le(2**31 - 1)] = 0


@dataclass(frozen=True)
class Budget:
    """How much work pretraining and each round of SEES do.

    Attributes:
        pretraining: The settings of the backbone's pretraining.
        rollouts: The number of episodes of each seen composite task from which a round finds its bottleneck.
        held_out_episodes: The number of episodes on which a round scores each composite task, seen or not.
        steps: The number of environment steps for which each adapter practises in a round.
        checkpoints: The number of times that the adapters are validated during a round's practice.
        validation_states: The largest number of a bottleneck's start states that are set aside for validation.
        worlds: The number of environments that step in parallel when plans are executed. Practice uses `ppo`'s `envs`.
        ppo: Overrides for the hyperparameters of `AdapterPPO`.
    """

    pretraining: Pretraining
    rollouts: Episodes
    held_out_episodes: Episodes
    steps: Annotated[int, Ge(1), Le(10**9)]
    checkpoints: Annotated[int, Ge(1), Le(1000)]
    validation_states: Episodes
    worlds: Episodes
    ppo: dict[str, Any] = field(default_factory=dict)
