# Ablation A1: observations and rewards only. The learner is the budget's PPO, unchanged.
solver_search: false
