# Tables 2 to 5 of the R2E paper: the schedule, the elite pool's size K, the iterations T and the candidates N of each.
# Its tasks are Isaac Gym's, and these are our nearest. Each limit gives T x N candidates and 5 final seeds 1,024,000 steps.
keys: {budget: paper, budget.final: null, method: r2e, method.candidates: 80, method.population: 16, budget.steps: 87040000}
columns:
  ant: {task: ant}
  drawer: {task: drawer}
  reorient: {task: reorient}
rows:
  K5-T5-N16: {}
  fixed-schedule: {method.schedule: fixed}
  K3: {method.elites: 3}
  K8: {method.elites: 8}
  K12: {method.elites: 12}
  K16: {method.elites: 16}
  T1: {method.candidates: 16, budget.steps: 21504000}
  T3: {method.candidates: 48, budget.steps: 54272000}
  T7: {method.candidates: 112, budget.steps: 119808000}
  N4: {method.candidates: 20, method.population: 4, budget.steps: 25600000}
  N8: {method.candidates: 40, method.population: 8, budget.steps: 46080000}
  N24: {method.candidates: 120, method.population: 24, budget.steps: 128000000}
