# Every method and FARL's ablations, at one budget.
keys: {budget: comparison}
repeats: 3
columns:
  doorkey-5x5: {task: doorkey}
  doorkey-8x8: {task: experiments/tasks/doorkey8.py}
rows:
  farl: {method: farl}
  farl_a1: {method: farl_a1}
  farl_a2: {method: farl_a2}
  farl_a3: {method: farl_a3}
  r2e: {method: r2e}
  eureka: {method: eureka}
  limen: {method: limen}
  revolve: {method: revolve}
  rf_agent: {method: rf_agent}
  independent: {method: independent}
  native: {method: native}
  sparse: {method: sparse, method.reward: programs/doorkey/sparse.py}
