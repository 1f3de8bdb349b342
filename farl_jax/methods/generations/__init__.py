"""The code that the baseline methods share.

Each baseline evolves programs in generations under one fixed learner, and then trains its winner again on fresh seeds.
"""
