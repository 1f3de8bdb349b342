# No search: the outcome itself as the reward, from programs/TASK/sparse.py.
scheme: control
reward: sparse
