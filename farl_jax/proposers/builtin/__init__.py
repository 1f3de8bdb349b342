"""The default proposer, which follows fixed rules. It needs no API key or network, and knows no particular task.

`analysis` reads the recorded episodes. It turns the task's fields into `quantities` of several `kinds`, those into
`features` of an observation, and those into `signals` of a step. It then finds the `events` that mark `subgoals` and
the features that lead there, sets up an `outcome_model`, and guesses `chains` of reaching and carrying.

From an analysis, `terms` and `exploration` draw the parts that `rewards` puts together, and `observations` and
`solvers` draw the rest of a design. `recipe` converts a reward's terms to source and back. `proposer` answers design
requests, and `diagnosis` answers diagnosis requests.
"""

from farl_jax.proposers.builtin.proposer import BuiltinProposer

__all__ = ["BuiltinProposer"]
