# The `gpu_short` budget of release cce9952, for commands whose `budget.rungs.N.KEY` keys fit only its ladder.
steps: 22400000
probe_episodes: 256
held_out_episodes: 25
populations: 1
sensing: {chunks: 0}
rungs:
  - {steps: 200000, promoted: 0, proposed: 32, seeds: 1, episodes: 4, envs_factor: 4}
  - {steps: 1000000, promoted: 8, proposed: 0, seeds: 2, episodes: 8, envs_factor: 4}
sac: {envs: 64, rollout: 1, updates: 8, batch_size: 512, warmup: 5000, hidden: [256, 256]}
