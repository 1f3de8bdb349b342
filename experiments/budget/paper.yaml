# The depths of the FARL paper's Ant search (Table A31) and its five final seeds, with its SAC shapes.
# The paper fixes no number of designs a rung; these are ours. Meant for an accelerator, and untimed.
steps: 39320000
probe_episodes: 256
held_out_episodes: 25
rungs:
  - {steps: 5000, promoted: 0, proposed: 64, seeds: 1, episodes: 5}
  - {steps: 50000, promoted: 48, proposed: 16, seeds: 3, episodes: 5}
  - {steps: 300000, promoted: 8, proposed: 4, seeds: 4, episodes: 5}
  - {steps: 1000000, promoted: 3, proposed: 0, seeds: 5, episodes: 5}
sac: {updates: 32, policy_delay: 1, batch_size: 256, hidden: [256, 256], learning_rate: 0.0003, tau: 0.008, gamma: 0.99}
