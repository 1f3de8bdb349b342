# The CPU's rounds, with more worlds side by side.
pretraining: {demonstrations: 150, updates: 6000}
rollouts: 512
held_out_episodes: 256
steps: 1000000
checkpoints: 10
validation_states: 100
worlds: 2048
ppo: {envs: 256, batch_size: 1024}
