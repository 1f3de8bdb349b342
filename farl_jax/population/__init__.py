"""The population engine, which trains and scores many designs and seeds together in one batch of environments.

`wave.py` is the entry point of a search. `planning.py` splits a wave into populations, `training.py` runs the host's
loop over one of them, `step.py` defines the training step, and `evaluation.py` scores the trained policies.
"""
