# The `cpu` budget of release cce9952, for commands whose `budget.rungs.N.KEY` keys fit only its ladder.
steps: 2768000
probe_episodes: 256
held_out_episodes: 25
sensing: {steps: 10000, chunks: 5, episodes: 16}
rungs:
  - {steps: 2000, promoted: 0, proposed: 16, seeds: 1, episodes: 3, validity: true}
  - {steps: 16000, promoted: 16, proposed: 0, seeds: 1, episodes: 3}
  - {steps: 40000, promoted: 4, proposed: 3, tests: 3, seeds: 2, episodes: 8}
  - {steps: 280000, promoted: 2, proposed: 0, tests: 1, seeds: 2, episodes: 10}
baselines: {breadth: 0.5, length: 0.8, seeds: 3, episodes: 8}
# Replaces the above where the observation's size times the number of actions is at most `size`.
small:
  size: 100
  steps: 1032000
  sensing: {steps: 4000}
  rungs:
    - {steps: 2000, promoted: 0, proposed: 16, seeds: 1, episodes: 2, validity: true}
    - {steps: 10000, promoted: 16, proposed: 0, seeds: 1, episodes: 3}
    - {steps: 24000, promoted: 4, proposed: 3, tests: 3, seeds: 2, episodes: 4}
    - {steps: 60000, promoted: 2, proposed: 0, tests: 1, seeds: 2, episodes: 10}
