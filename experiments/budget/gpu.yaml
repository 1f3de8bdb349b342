# On a GPU, time follows the number of sequential steps, and every evaluation adds a whole episode of them. So this has
# few, wide waves and no validity rung. All have 512 environments a lane, so that the physics compiles once.
# Not yet tuned or timed on an accelerator.
steps: 92560000
probe_episodes: 256
held_out_episodes: 100
best_episodes: true
rank_with_training: true
sensing: {steps: 20000, chunks: 5, episodes: 64}
rungs:
  - {steps: 60000, promoted: 0, proposed: 176, seeds: 1, episodes: 8, envs_factor: 8}
  - {steps: 100000, promoted: 16, proposed: 160, seeds: 1, episodes: 8, envs_factor: 8, generations: 2}
  - {steps: 300000, promoted: 12, proposed: 12, tests: 8, seeds: 4, episodes: 16, envs_factor: 8}
final: {steps: 1400000, seeds: 6}
ppo: {envs: 64, rollout: 16, batch_size: 512, hidden: [128, 128]}
a2c: {envs: 64, rollout: 4, hidden: [128, 128]}
sac: &replay {envs: 64, rollout: 1, updates: 8, batch_size: 512, warmup: 5000, hidden: [256, 256]}
td3: *replay
ddpg: *replay
dqn: *replay
baselines: {episodes: 32}
# Replaces the above for dynamics in plain JAX: the `cpu` budget's lanes for them, with six times as many in a wave.
cheap:
  steps: 52040192
  populations: 1
  learners: [ppo]
  warm_starts: true
  sensing: {chunks: 0}
  rungs:
    - {steps: 32768, promoted: 0, proposed: 96, seeds: 1, episodes: 8, generations: 6}
    - {steps: 65536, promoted: 12, proposed: 8, tests: 4, seeds: 4, episodes: 16, generations: 2}
    - {steps: 131072, promoted: 12, proposed: 0, seeds: 8, episodes: 16}
  final: {steps: 1000000, seeds: 8, checkpoints: 10}
  ppo: {envs: 8, rollout: 64, batch_size: 128, hidden: [64, 64], learning_rate: 0.002}
