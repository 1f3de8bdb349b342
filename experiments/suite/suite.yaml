# The tasks on which searches are judged; see docs/suite.md. A normalised outcome is (outcome - floor) / (top - floor).
# `floor` is the mean outcome of random actions. `top` is a true ceiling if `bounded`, and else the outcome of the
# reference design, references/NAME.py, which trains with default PPO and any changes in `reference_learner`.
tuning:
  kitchen:
    task: tuning/kitchen.py
    kind: chain
    floor: 0.0
    top: 1.0
    bounded: true
  cul_de_sac:
    task: tuning/cul_de_sac.py
    kind: deceptive
    floor: 0.0
    top: 1.0
    bounded: true
  tanks:
    task: tuning/tanks.py
    kind: control
    floor: 0.0
    top: 105.86
    bounded: false
  push_puck:
    task: tuning/push_puck.py
    kind: manipulation
    floor: 0.0
    top: 1.0
    bounded: true
  generator:
    task: tuning/generator.py
    kind: hidden
    floor: 0.075
    top: 0.899
    bounded: false
  mountain_car:
    task: gymnax:MountainCar-v0
    kind: no_signal
    floor: -200.0
    top: -105.83
    bounded: false
    reference_learner:
      gamma: 0.99
  doorkey8:
    task: ../tasks/doorkey8.py
    kind: chain
    floor: 0.02
    top: 1.0
    bounded: true
held_out:
  regatta:
    task: held_out/regatta.py
    kind: chain
    floor: 0.0
    top: 1.0
    bounded: true
  apprentice:
    task: held_out/apprentice.py
    kind: deceptive
    floor: 0.864
    top: 1043.163
    bounded: false
  birotor:
    task: held_out/birotor.py
    kind: control
    floor: 0.0
    top: 0.776
    bounded: false
  claw:
    task: held_out/claw.py
    kind: manipulation
    floor: 0.0
    top: 1.0
    bounded: true
  survey_rover:
    task: held_out/survey_rover.py
    kind: hidden
    floor: 0.054
    top: 1.0
    bounded: true
  orbit:
    task: held_out/orbit.py
    kind: no_signal
    floor: 0.0
    top: 1.0
    bounded: true
  wildfire:
    task: held_out/wildfire.py
    kind: negative
    floor: -206.563
    top: -28.108
    bounded: false
