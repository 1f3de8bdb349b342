# Table 1 of the FARL paper. There each method spent its own number of steps; here a column has one limit, which is
# Eureka's there, or for the hand FARL's. A row's `paper` follows the columns. Without `budget.final`, a baseline's
# final training is as long as its candidates' trainings, as in the paper.
keys: {budget: paper}
columns:
  doorkey-withheld: {task: doorkey, budget.steps: 85000000}
  doorkey-available: {task: doorkey, access: available, budget.steps: 85000000}
  ant-withheld: {task: ant, budget.steps: 425000000}
  ant-available: {task: ant, access: available, budget.steps: 425000000}
  door-withheld: {task: door, budget.steps: 82500000}
  hand-available: {task: hand, access: available, budget.steps: 408400000, budget.rungs.3.steps: 5000000}
rows:
  farl: {method: farl, paper: "1, 1, 345.8, 281.1, 1, 0.971"}
  eureka: {method: eureka, budget.final: null, paper: "0, 0.92, 94.1, 110.8, 1, 0"}
  limen: {method: limen, budget.final: null, paper: "0, 1, 89.9, 144.2, 1, 0"}
  native: {method: native, paper: "-, 1, -, 81.9, -, 0.01"}
