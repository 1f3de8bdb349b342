# Shows that everything runs, in under 3 minutes on 2 cores. Too short to solve most tasks.
steps: 38000
probe_episodes: 24
held_out_episodes: 3
populations: 1
sensing: {steps: 500, chunks: 3, episodes: 2}
rungs:
  - {steps: 2000, promoted: 0, proposed: 3, seeds: 1, episodes: 1}
  - {steps: 4000, promoted: 1, proposed: 1, tests: 1, seeds: 2, episodes: 1}
final: {seeds: 2}
baselines: {breadth: 0.25, length: 0.4, seeds: 2, episodes: 2}
