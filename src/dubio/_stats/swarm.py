"""Particle swarm optimisation on the unit cube."""

from collections.abc import Callable

import numpy as np

from dubio._outputs import Array

# Clerc and Kennedy's constriction values.
INERTIA = 0.729
ATTRACTION = 1.494
MAX_SPEED = 0.2  # In few rounds, faster particles only overshoot into the walls.


def minimise(
    cost: Callable[[Array], float], dimensions: int, *, seed: int, particles: int = 10, rounds: int = 10
) -> Array:
    """The point of lowest cost among the `particles * rounds` that were tried."""
    random = np.random.default_rng(seed)
    position = random.random((particles, dimensions))
    velocity = np.zeros_like(position)
    own_best, own_cost = position.copy(), np.full(particles, np.inf)
    for _ in range(rounds):
        costs = np.array([cost(point) for point in position])
        improved = costs < own_cost
        own_best[improved], own_cost[improved] = position[improved], costs[improved]
        to_own, to_swarm = ATTRACTION * random.random((2, particles, dimensions))
        swarm_best = own_best[own_cost.argmin()]
        velocity = INERTIA * velocity + to_own * (own_best - position) + to_swarm * (swarm_best - position)
        velocity = np.clip(velocity, -MAX_SPEED, MAX_SPEED)
        position = np.clip(position + velocity, 0, 1)
    return own_best[own_cost.argmin()]
