"""SEES (Li et al., 2026): a pretrained policy finds the stage at which it fails long tasks, and practises it.

A benchmark file imports `Benchmark`, `Atomic` and `Composite` from here, and a custom policy implements `Backbone`.
`init_lora` and `merge_lora` adapt any Flax model for that.
`farl_jax.evolve` runs the method, which docs/sees.md explains.
"""

from farl_jax.skills.backbones import Backbone
from farl_jax.skills.benchmark import Atomic, Benchmark, Composite, Sensors
from farl_jax.skills.lora import init_lora, merge_lora

__all__ = ["Atomic", "Backbone", "Benchmark", "Composite", "Sensors", "init_lora", "merge_lora"]
