# R2E's ablation: a third of each generation for each role.
scheme: r2e
candidates: 80
population: 16
elites: 5
schedule: fixed
