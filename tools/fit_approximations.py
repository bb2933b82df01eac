"""Fits the coefficients in src/kernel/vector_math.cpp, and prints them with their errors."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def fit(name: str, t: Array, target: Array, numerator: int, denominator: int = 1) -> None:
    """Approximates `target` by P(t) / Q(t), with Q(0) = 1 and the given numbers of terms.

    Least squares, reweighted towards the worst points until the relative error levels out.
    """
    scale = np.abs(t).max()
    powers = np.vander(t / scale, max(numerator, denominator), increasing=True)
    system = np.hstack([powers[:, :numerator], -target[:, None] * powers[:, 1:denominator]])
    weights, below = np.ones_like(t), np.ones_like(t)
    for _ in range(400):
        rows = np.sqrt(weights) / np.abs(target * below)
        solution = np.linalg.lstsq(system * rows[:, None], target * rows, rcond=None)[0]
        p, q = solution[:numerator], np.concatenate([[1.0], solution[numerator:]])
        below = powers[:, :denominator] @ q
        error = np.abs(powers[:, :numerator] @ p / below / target - 1)
        weights *= np.sqrt(error / error.max()) + 1e-9
        weights /= weights.max()
    print(f"{name}: relative error {error.max():.1e}")
    for terms in (p, q)[: 1 + (denominator > 1)]:
        print("  {" + ", ".join(f"{c / scale**i:.9g}" for i, c in enumerate(terms)) + "}")


def points(low: float, high: float) -> Array:
    """Chebyshev nodes, which never fall on 0."""
    return np.asarray(
        (low + high + (high - low) * np.cos((np.arange(2000) + 0.5) * np.pi / 2000)) / 2
    )


def main() -> None:
    erf: Callable[[Array], Array] = np.vectorize(math.erf)
    r = points(-0.3467, 0.3467)
    fit("(exp(r) - 1 - r) / r^2 in r", r, (np.expm1(r) - r) / r**2, 5)
    r = points(-0.5, 0.5)
    fit("(expm1(r) - r) / r^2 in r", r, (np.expm1(r) - r) / r**2, 6)
    fit("(2^r - 1) / r in r", r, np.expm1(r * math.log(2)) / r, 5)
    s = points(0.003, 0.1716)
    fit("(2 atanh(s) - 2s) / s^3 in s^2", s**2, 2 * (np.arctanh(s) - s) / s**3, 3)
    x = points(0.003, 0.786)
    fit("(sin(x) - x) / x^3 in x^2", x**2, (np.sin(x) - x) / x**3, 3)
    fit("(cos(x) - 1) / x^2 in x^2", x**2, (np.cos(x) - 1) / x**2, 4)
    x = points(0, 9.02)
    fit("tanh(x) / x in x^2", x**2, np.tanh(x) / x, 5, 5)
    x = points(0, 3.92)
    fit("erf(x) / x in x^2", x**2, erf(x) / x, 6, 6)


if __name__ == "__main__":
    main()
