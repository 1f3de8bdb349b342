# The FARL paper's fixed designs, with no search. What it leaves open has Stable-Baselines3's default, which it trains with.
command: train
keys:
  episodes: 25
  learner: ppo
  learner.learning_rate_decay: 0
  learner.normalize_observations: false
  learner.normalize_rewards: false
rows:
  doorkey-a2c:
    paper: 1 ± 0 (Table A18)
    <<: &doorkey
      task: doorkey
      reward: programs/doorkey/farl_withheld.py
      steps: 300000
      seeds: 5
      learner.hidden: [128, 128]
      learner.activation: relu
    learner: a2c
    learner.rollout: 5
    learner.learning_rate: 0.00018485447659
    learner.gamma: 0.9957992252
    learner.entropy_coefficient: 0.00022588495
    learner.gae_lambda: 0.9032534459
  doorkey-ppo:
    paper: 0.2 ± 0.45 (Table A18)
    <<: [*doorkey, &ppo {learner.rollout: 256, learner.batch_size: 64, learner.epochs: 10}]
    learner.learning_rate: 0.00013505226478
    learner.gamma: 0.9974352405
    learner.entropy_coefficient: 0.02108114065
    learner.gae_lambda: 0.9120453326
  ant-native-ppo:
    paper: 62.4 ± 43.9 (Table A15)
    <<: *ppo
    task: ant
    reward: native
    steps: 1000000
    seeds: 3
    learner.learning_rate: 0.0003
    learner.gamma: 0.99
    learner.entropy_coefficient: 0
    learner.initial_sd: 1
  door-sac:
    paper: 1 (Table A32)
    task: door
    reward: programs/door/farl_withheld.py
    steps: 50000
    seeds: 2
    learner: sac
    learner.hidden: [256, 256]
    learner.learning_rate: 0.00040943
    learner.gamma: 0.981102
    learner.tau: 0.009037
    learner.warmup: 10000
    learner.batch_size: 256
    learner.rollout: 1
    learner.updates: 8
    learner.policy_delay: 1
    learner.n_step: 1
    learner.layer_norm: false
    learner.initial_alpha: 1
    learner.initial_sd: 1
  door-our-sac:  # the same programs under this project's default SAC, to tell a poor reward from a slow learner
    task: door
    reward: programs/door/farl_withheld.py
    steps: 50000
    seeds: 2
    learner: sac
    learner.learning_rate_decay: 0.8
    learner.normalize_observations: true
    learner.normalize_rewards: true
