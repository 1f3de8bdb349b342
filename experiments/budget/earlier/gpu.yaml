# The `gpu` budget of release cce9952, for commands whose `budget.rungs.N.KEY` keys fit only its ladder.
steps: 101280000
probe_episodes: 256
held_out_episodes: 100
sensing: {steps: 20000, chunks: 10, episodes: 64}
rungs:
  - {steps: 10000, promoted: 0, proposed: 64, seeds: 2, episodes: 8, validity: true}
  - {steps: 100000, promoted: 64, proposed: 0, seeds: 2, episodes: 8}
  - {steps: 400000, promoted: 12, proposed: 12, tests: 8, seeds: 4, episodes: 16, envs_factor: 4}
  - {steps: 1000000, promoted: 4, proposed: 0, tests: 2, seeds: 6, episodes: 32, envs_factor: 4}
ppo: {envs: 64, rollout: 32, batch_size: 512, hidden: [128, 128]}
a2c: {envs: 64, rollout: 4, hidden: [128, 128]}
sac: &replay {envs: 64, rollout: 1, updates: 8, batch_size: 512, warmup: 5000, hidden: [256, 256]}
td3: *replay
ddpg: *replay
dqn: *replay
baselines: {episodes: 32}
