# The depths of the FARL paper's Ant search (Table A31) and its five final seeds, with its SAC shapes.
# The paper fixes no number of designs a rung; these are ours. Meant for an accelerator, and untimed.
steps: 56520000
probe_episodes: 256
held_out_episodes: 25
restart: true
sensing: {steps: 10000, chunks: 10, episodes: 16}
rungs:
  - {steps: 5000, promoted: 0, proposed: 64, seeds: 1, episodes: 5, validity: true}
  - {steps: 50000, promoted: 64, proposed: 12, tests: 4, seeds: 3, episodes: 5}
  - {steps: 300000, promoted: 8, proposed: 4, tests: 4, seeds: 4, episodes: 5}
  - {steps: 1000000, promoted: 3, proposed: 0, tests: 1, seeds: 5, episodes: 5}
final: {seeds: 5}
sac: {updates: 32, policy_delay: 1, batch_size: 256, hidden: [256, 256], learning_rate: 0.0003, tau: 0.008, gamma: 0.99}
td3: {updates: 32, batch_size: 256, hidden: [256, 256], learning_rate: 0.0003, tau: 0.008, gamma: 0.99}
ddpg: {updates: 32, batch_size: 256, hidden: [256, 256], learning_rate: 0.0003, tau: 0.008, gamma: 0.99}
