# Sized for MuJoCo on 2 cores.
pretraining: {demonstrations: 150, updates: 6000}
rollouts: 256
held_out_episodes: 128
steps: 200000
checkpoints: 5
validation_states: 50
worlds: 128
