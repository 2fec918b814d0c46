"""Regression by a Gaussian process with fixed settings. A library for it would double ktool's size in an image."""

from collections.abc import Sequence
from typing import Any

import numpy
import threadpoolctl

# While the compilers fill every core, the threads of BLAS would spend most of their time waiting for each other.
threadpoolctl.threadpool_limits(1, "blas")

_LENGTH_SCALE = 2.5  # each parameter's values are spread from -1 to 1
_NOISE = 0.02


def predict(known: Any, values: Sequence[float], points: Any) -> tuple[Any, Any]:
    """The mean and the standard deviation at each of `points`, given the `values` at the `known` ones."""
    centre, scale = numpy.mean(values), numpy.std(values)
    scale = scale if scale > 1e-12 else 1.0
    root = numpy.linalg.cholesky(_covariance(known, known) + _NOISE * numpy.eye(len(known)))
    influence = numpy.linalg.solve(root, _covariance(known, points))
    mean = centre + influence.T @ numpy.linalg.solve(root, numpy.subtract(values, centre))
    return mean, scale * numpy.sqrt((1 - (influence**2).sum(axis=0)).clip(min=0))


def _covariance(first: Any, second: Any) -> Any:
    """The Matérn function with a smoothness of 5/2."""
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    distance = numpy.sqrt(5 * squares.clip(min=0)) / _LENGTH_SCALE
    return (1 + distance + distance**2 / 3) * numpy.exp(-distance)
