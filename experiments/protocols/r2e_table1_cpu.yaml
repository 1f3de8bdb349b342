# `r2e_table1` on four robot tasks that a CPU learns in minutes. All rows have the same learner and final training.
keys: {budget: experiments/budget/robots_short.yaml, learners: [ppo]}
human_normalised: true
repeats: 3
columns:
  quadcopter: {task: quadcopter}
  # With the whole final training, even the sparse reward solves it, and no score could be normalised.
  drawer: {task: drawer, budget.final.steps: 60000, budget.steps: 734400}
  # With a shorter final training, the native reward does not open the door either.
  door: {task: door, budget.final.steps: 320000, budget.steps: 1254400}
  ant: {task: ant}
rows:
  sparse: {method: sparse, paper: "0"}
  native: {method: native, paper: "1"}
  eureka: {method: eureka, paper: "1.46"}
  r2e: {method: r2e, paper: "2.49"}
  halving: {method: halving}
  farl: {method: farl}
