"""The proposer that needs no key and no network. It is not an LLM, and knows no task.

`signals` builds typed expressions over a task's fields, `association` ranks them against outcomes and
milestones, `rewards` and `observations` assemble programs, and `recipe` is a reward's source.
"""

from farl_jax.proposers.builtin.proposer import BuiltinProposer

__all__ = ["BuiltinProposer"]
