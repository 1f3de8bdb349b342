# One climb of the ladder and the final training, sized for MuJoCo on 2 cores.
steps: 2768000
probe_episodes: 256
held_out_episodes: 25
populations: 2
best_episodes: true
rank_with_training: true
sensing: {steps: 10000, chunks: 3, episodes: 16}
rungs:
  - {steps: 2000, promoted: 0, proposed: 12, seeds: 1, episodes: 2, validity: true}
  - {steps: 20000, promoted: 12, proposed: 0, seeds: 1, episodes: 4, generations: 2}
  - {steps: 50000, promoted: 3, proposed: 1, tests: 1, seeds: 2, episodes: 8}
final: {steps: 504000, seeds: 2, starts: 12, checkpoints: 4}
sac: {hidden: [128, 128], policy_delay: 4, recency: 1.0}
baselines: {breadth: 0.5, length: 0.8, seeds: 3, episodes: 8}
# Replaces the above where the observation's size times the number of actions is at most `size`.
small:
  size: 100
  steps: 1680000
  sensing: {steps: 4000}
  rungs:
    - {steps: 2000, promoted: 0, proposed: 16, seeds: 1, episodes: 2, validity: true}
    - {steps: 8000, promoted: 16, proposed: 0, seeds: 1, episodes: 4, generations: 6}
    - {steps: 24000, promoted: 4, proposed: 3, tests: 1, seeds: 2, episodes: 8}
    - {steps: 60000, promoted: 2, proposed: 0, seeds: 2, episodes: 8}
  final: {steps: 128000, starts: null}
  sac: {hidden: [64, 64], policy_delay: 2, updates: 16}
# Replaces the above where the evaluator has limits, which only a policy that has learned to move can break or keep.
limited:
  steps: 3620000
  held_out_episodes: 50
  populations: 1
  learners: [sac]
  rungs:
    - {steps: 2000, promoted: 0, proposed: 10, seeds: 1, episodes: 2, validity: true}
    - {steps: 80000, promoted: 10, proposed: 0, seeds: 1, episodes: 16}
    - {steps: 200000, promoted: 1, proposed: 1, seeds: 1, episodes: 32, generations: 4}
  final: {steps: 600000, starts: null, checkpoints: 8}
  sac: {gamma: 0.9}
# Replaces the above for dynamics in plain JAX. There the learner takes most of the time, and PPO is the cheapest.
cheap:
  steps: 9372800
  held_out_episodes: 50
  populations: 1
  learners: [ppo]
  warm_starts: true
  sensing: {chunks: 0}
  rungs:
    - {steps: 2048, promoted: 0, proposed: 16, seeds: 1, episodes: 2, validity: true}
    - {steps: 32768, promoted: 16, proposed: 0, seeds: 1, episodes: 8, generations: 6}
    - {steps: 65536, promoted: 4, proposed: 3, tests: 1, seeds: 2, episodes: 16, generations: 2}
    - {steps: 131072, promoted: 4, proposed: 0, seeds: 4, episodes: 16}
  final: {steps: 1000000, starts: null, checkpoints: 10}
  ppo: {learning_rate: 0.002}
  sac: {hidden: [64, 64], policy_delay: 2, recency: 0.0}
