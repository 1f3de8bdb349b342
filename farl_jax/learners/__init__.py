"""Learners, each written for one policy. The population engine adds the lane axis."""

from farl_jax.learners.ppo import PPO
from farl_jax.learners.sac import SAC

Learner = PPO | SAC
LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "sac": SAC}
