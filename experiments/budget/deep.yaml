# Few designs with long trainings, for a task in which nothing succeeds early, such as a grasp with many fingers.
steps: 2912000
target: 0.97
probe_episodes: 128
held_out_episodes: 100
populations: 1
learners: [sac]
best_episodes: true
rank_with_training: true
sensing: {steps: 10000, chunks: 2, episodes: 16}
rungs:
  - {steps: 2000, promoted: 0, proposed: 6, seeds: 1, episodes: 2, validity: true}
  - {steps: 80000, promoted: 6, proposed: 0, seeds: 1, episodes: 32}
  - {steps: 160000, promoted: 1, proposed: 2, seeds: 1, episodes: 64, generations: 4}
final: {steps: 250000, seeds: 2, checkpoints: 4}
sac: {hidden: [128, 128], policy_delay: 4, recency: 1.0}
baselines: {breadth: 0.25, length: 0.8, seeds: 2, episodes: 16}
