# Table 2 of the FARL paper: its ablations, with the native reward withheld. A row's `paper` follows the columns.
keys: {budget: paper}
columns:
  doorkey: {task: doorkey}
  ant: {task: ant}
  door: {task: door}
rows:
  farl: {method: farl, paper: "1, 273, 1"}
  farl_a1: {method: farl_a1, paper: "0, -3.1, 0"}
  farl_a2: {method: farl_a2, paper: "0, -0.1, 0"}
  farl_a3: {method: farl_a3, paper: "1, 2.4, 0"}
