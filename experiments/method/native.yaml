# No search: the task's own reward.
scheme: control
reward: native
