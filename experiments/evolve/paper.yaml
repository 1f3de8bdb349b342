# The paper's 50 rollouts of each composite task a round, and up to its 25 validation runs of each bottleneck.
pretraining: {demonstrations: 150, updates: 6000}
rollouts: 50
held_out_episodes: 128
steps: 200000
checkpoints: 5
validation_states: 25
worlds: 128
