"""An apprentice chooses each day between paid work, costly study and rest. Only a qualification raises the wage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks import Discrete, Feedback, Field, Functions, Task

DAYS = 150
WORK, STUDY, REST = range(3)
WAGES = np.array([1.0, 2.5, 12.0])  # by grade
FEE = 1.0
LESSONS = 12.0  # for each grade
FULL_ENERGY = 6


class Apprentice(NamedTuple):
    grade: jax.Array
    lessons: jax.Array
    energy: jax.Array
    savings: jax.Array
    day: jax.Array


def reset(key: jax.Array) -> Apprentice:
    energy = jax.random.randint(key, (), 2, FULL_ENERGY + 1)
    return Apprentice(jnp.int32(0), jnp.float32(0), energy, jnp.float32(0), jnp.int32(0))


def step(state: Apprentice, action: jax.Array, key: jax.Array) -> Apprentice:
    works, studies = (action == WORK) & (state.energy > 0), (action == STUDY) & (state.energy > 0)
    lessons = jnp.maximum(state.lessons + studies - 2.0 * works, 0.0)
    qualifies = (lessons >= LESSONS) & (state.grade < 2)
    wage = jnp.asarray(WAGES)[state.grade] * jax.random.uniform(key, minval=0.8, maxval=1.2)
    return Apprentice(
        grade=state.grade + qualifies,
        lessons=jnp.where(qualifies, 0.0, jnp.minimum(lessons, LESSONS)),
        energy=jnp.clip(state.energy + jnp.where(action == REST, 3, -1), 0, FULL_ENERGY),
        savings=state.savings + works * wage - studies * FEE,
        day=state.day + 1,
    )


def feedback(before: Apprentice, action: jax.Array, after: Apprentice) -> Feedback:
    income = after.savings - before.savings
    return Feedback(native_reward=income, terminated=False, score=income)


def task(access: str) -> Task:
    return Task(
        goal=(
            "Save as much money as possible in 150 days. Work pays a wage that rises steeply with the grade. Study "
            "costs a fee, and 12 lessons earn the next grade. Both take energy, which rest restores."
        ),
        outcome="savings at the end",
        horizon=DAYS,
        fields=(
            Field("grade", 0, "the qualification held: 0, 1 or 2"),
            Field("lessons", 1, "lessons learnt towards the next grade; a day of work forgets two"),
            Field("energy", 2, "from 0 to 6; at 0, work and study have no effect"),
            Field("savings", 3, "money earned so far, less fees"),
            Field("day", 4, "days gone by"),
        ),
        actions=Discrete(("work", "study", "rest")),
        dynamics=Functions(reset, step),
        observe=lambda state: jnp.array(state, jnp.float32),
        feedback=feedback,
    )
