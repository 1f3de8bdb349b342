# The default search on the FARL paper's MuJoCo tasks. Its Hand result had the native reward; these do not.
rows:
  ant:
    task: ant
    paper: 345.8 ± 14.2 at 10M steps and 273.3 at 1M, from 1,901M training steps
  door:
    task: door
    paper: 1, from 9.1M training steps
  hand:
    task: hand
    paper: 0.971 ± 0.030 at 5M steps, from 408M training steps
