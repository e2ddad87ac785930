"""L-BFGS (Liu and Nocedal, 1989) with a diagonal preconditioner.

SciPy's works in float64 and keeps a workspace of 25 vectors, which for a head costs more time than the gradient does.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from dubio._arrays import Array

_MEMORY = 6
_SHORTEST_STEP = 1e-3


def minimise(
    cost: Callable[[Array], tuple[float, Array]],
    point: Array,
    curvature: Array,
    tolerance: float,
    most_steps: int,
    advance: Callable[[int], None] = lambda _: None,
) -> Array:
    """Go downhill from `point` until a step promises to gain less than `tolerance`.

    `cost` gives a value and its gradient, and `curvature` guesses the diagonal of its Hessian.
    """
    value, gradient = cost(point)
    history, scale = deque[tuple[Array, Array, float]](maxlen=_MEMORY), 1.0
    for _ in range(most_steps):
        step = _direction(gradient, history, scale / curvature)
        slope, length = float(np.vdot(gradient, step)), 1.0
        if -slope / 2 < tolerance:
            break
        while True:
            new_value, new_gradient = cost(point + step)
            # The gradient of `uanll` is not quite that of its value, as it limits the weights. So a step also passes if
            # the slopes at its ends show a fall, and the value hardly rises (Hager and Zhang, 2005).
            falls = float(np.vdot(gradient + new_gradient, step)) < 0
            if new_value < value - (slope * length if falls else 0):
                break
            step, length = step / 3, length / 3
            if length < _SHORTEST_STEP:
                return point
        change = new_gradient - gradient
        if (bend := float(np.vdot(change, step))) > 0:
            history.append((step, change, bend))
            scale = bend / float(np.vdot(change, change / curvature))
        point, value, gradient = point + step, new_value, new_gradient
        advance(1)
    return point


def _direction(gradient: Array, history: deque[tuple[Array, Array, float]], inverse_curvature: Array) -> Array:
    """The two-loop recursion."""
    direction, shares = -gradient, []
    for step, change, bend in reversed(history):
        shares.append(float(np.vdot(step, direction)) / bend)
        direction -= shares[-1] * change
    direction *= inverse_curvature
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(np.vdot(change, direction)) / bend) * step
    return direction
