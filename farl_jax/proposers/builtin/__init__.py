"""The default proposer, which follows fixed rules. It needs no API key or network, and knows no particular task.

`signals` builds expressions over a task's observation fields, `association` ranks them by their correlation with
outcomes and milestones, and `analysis` collects the results. From those, `rewards`, `observations` and `solvers` draw
the parts of a design, and `recipe` converts a reward's terms to source and back. `proposer` answers design requests,
and `diagnosis` answers diagnosis requests.
"""

from farl_jax.proposers.builtin.proposer import BuiltinProposer

__all__ = ["BuiltinProposer"]
