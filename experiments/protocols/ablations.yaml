# The default search with one mechanism removed at a time. Every row has the same training steps.
# Remove `only` to run it on all the held-out tasks.
suite:
  file: experiments/suite/suite.yaml
  part: held_out
  baseline: farl
  only: [regatta, birotor, claw]
keys: {budget: cpu}
repeats: 1
rows:
  farl: {method: farl}
  no-solver-search: {method: farl_a1}
  no-rich-evidence: {method: farl_a2}
  no-diversity: {method: farl_a3}
  no-generations: {budget.rungs.1.generations: 1, budget.rungs.1.proposed: 80}
  no-best-episodes: {budget.best_episodes: false}
  no-training-rank: {budget.rank_with_training: false}
  no-warm-starts: {budget.warm_starts: false}
  no-checkpoints: {budget.final.checkpoints: 1}
