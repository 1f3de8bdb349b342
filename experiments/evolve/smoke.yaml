# Shows that everything runs, in under 3 minutes on 2 cores.
pretraining: {demonstrations: 32, updates: 1500}
rollouts: 16
held_out_episodes: 8
steps: 8192
checkpoints: 2
validation_states: 8
worlds: 64
