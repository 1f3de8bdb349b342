# The FARL paper's Hand design (Table A33), for an accelerator. It keeps one update a step, over 512 environments.
command: train
rows:
  hand-sac:
    paper: 0.971 ± 0.030 (Table 1)
    task: hand
    access: available
    reward: programs/hand/farl_available.py
    steps: 5000000
    seeds: 3
    episodes: 100
    learner: sac
    learner.hidden: [384, 384, 256]
    learner.learning_rate: 0.00012391
    learner.learning_rate_decay: 0
    learner.gamma: 0.987258
    learner.tau: 0.009802
    learner.warmup: 1000000
    learner.batch_size: 256
    learner.envs: 512
    learner.rollout: 1
    learner.updates: 512
    learner.policy_delay: 1
    learner.n_step: 1
    learner.layer_norm: false
    learner.normalize_observations: false
    learner.initial_alpha: 1
    learner.initial_sd: 1
