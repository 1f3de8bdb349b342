# A few minutes of one core for a search of a small robot, so that a whole table of methods fits on a CPU.
steps: 934400
probe_episodes: 128
held_out_episodes: 25
populations: 1
best_episodes: true
rank_with_training: true
sensing: {steps: 4000, chunks: 3, episodes: 16}
rungs:
  - {steps: 20480, promoted: 0, proposed: 6, seeds: 1, episodes: 8, generations: 3}
  - {steps: 40960, promoted: 2, proposed: 0, tests: 1, seeds: 2, episodes: 8}
final: {steps: 160000, seeds: 2}
baselines: {breadth: 0.25, length: 0.8, seeds: 1, episodes: 8}
