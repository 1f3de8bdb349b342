"""SEES (Li et al., 2026): a pretrained policy finds the stage at which it fails long tasks, and practises it.

A benchmark file imports `Benchmark`, `Atomic` and `Composite` from here, and a custom policy implements `Backbone`.
`farl_jax.evolve` runs the method, which docs/sees.md explains.
"""

from farl_jax.skills.backbones import Backbone
from farl_jax.skills.benchmark import Atomic, Benchmark, Composite

__all__ = ["Atomic", "Backbone", "Benchmark", "Composite"]
