# Table 1 of the R2E paper, on our counterparts of its tasks, with two tasks for two hands. The limit gives Eureka and R2E
# their 80 candidates of 1,024,000 steps, and every row has the same final training. `paper` is the mean normalised score.
keys: {budget: paper, budget.steps: 87040000}
human_normalised: true
columns:
  ant: {task: ant}
  go1: {task: go1}
  quadcopter: {task: quadcopter}
  leap: {task: leap}
  cabinet: {task: cabinet}
  reorient: {task: reorient}
  handover: {task: handover}
  toss: {task: toss}
rows:
  sparse: {method: sparse, paper: "0"}
  native: {method: native, paper: "1"}
  eureka: {method: eureka, paper: "1.46"}
  r2e: {method: r2e, paper: "2.49"}
  halving: {method: halving}
  farl: {method: farl}
