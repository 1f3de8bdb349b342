# The `cpu` budget's steps in fewer waves and learner shapes, since a search of a grid task is mostly compiling.
steps: 2736000
probe_episodes: 256
held_out_episodes: 50
populations: 2
sensing: {steps: 10000, chunks: 5, episodes: 16}
rungs:
  - {steps: 16000, promoted: 0, proposed: 16, seeds: 1, episodes: 3}
  - {steps: 40000, promoted: 4, proposed: 3, tests: 3, seeds: 2, episodes: 8}
  - {steps: 280000, promoted: 2, proposed: 0, tests: 1, seeds: 2, episodes: 10}
baselines: {breadth: 0.5, length: 0.6, seeds: 2, episodes: 8}
