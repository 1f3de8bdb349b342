# The default search against its controls, on the half of the suite that nothing was tuned on.
suite: {file: experiments/suite/suite.yaml, part: held_out, baseline: halving}
keys: {budget: cpu}
repeats: 3
rows:
  farl: {method: farl}
  halving: {method: halving}
  first_guess: {method: first_guess}
