"""SEES: a policy that finds its own bottleneck skill and trains it away. A benchmark file imports the names below."""

from farl_jax.skills.backbones import Backbone
from farl_jax.skills.benchmark import Atomic, Benchmark, Composite

__all__ = ["Atomic", "Backbone", "Benchmark", "Composite"]
