# The search of `bench suite=gpu`: one learner shape, and two waves of 512 environments a lane, of which the second
# resumes lanes of the first. On Ant that is at most 5,000 sequential steps with the evaluations. Not yet timed.
steps: 14400000
probe_episodes: 256
held_out_episodes: 25
populations: 1
sensing: {chunks: 0}
rungs:
  - {steps: 200000, promoted: 0, proposed: 32, seeds: 1, episodes: 4, envs_factor: 8}
  - {steps: 1000000, promoted: 8, proposed: 0, seeds: 1, episodes: 8, envs_factor: 8}
sac: {envs: 64, rollout: 1, updates: 8, batch_size: 512, warmup: 5000, hidden: [256, 256]}
