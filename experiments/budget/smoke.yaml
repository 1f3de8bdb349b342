# Shows that everything runs, in under 3 minutes on 2 cores. Too short to solve most tasks.
steps: 24000
probe_episodes: 24
held_out_episodes: 3
rungs:
  - {steps: 2000, promoted: 0, proposed: 3, seeds: 1, episodes: 1}
  - {steps: 6000, promoted: 1, proposed: 2, seeds: 1, episodes: 1}
