# One climb of the ladder, sized for MuJoCo on 2 cores.
steps: 1640000
probe_episodes: 256
held_out_episodes: 25
rungs:
  - {steps: 20000, promoted: 0, proposed: 16, seeds: 1, episodes: 3}
  - {steps: 60000, promoted: 4, proposed: 4, seeds: 1, episodes: 5}
  - {steps: 140000, promoted: 3, proposed: 0, seeds: 2, episodes: 10}
