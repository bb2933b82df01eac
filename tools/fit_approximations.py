"""Fits the coefficients in src/kernel/math and of `erfinv`, and prints them with their errors."""

import math
from collections.abc import Callable
from typing import Any

import mpmath as mp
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


def fit_both(name: str, target: Callable[[Any], Any], span: list[Any], *terms: int) -> None:
    """For float32 and for float64, which NumPy is too coarse to fit. It interpolates."""
    for count, digits in zip(terms, (9, 17), strict=True):
        coefficients, error = mp.chebyfit(target, span, count, error=True)
        print(f"{name}: absolute error {float(error):.1e}")
        print("  {" + ", ".join(f"{float(c):.{digits}g}" for c in coefficients[::-1]) + "}")


def fit_those_of_both_widths() -> None:
    mp.mp.dps = 60
    start = mp.mpf("1e-15")

    def tail(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def scaled_erfc(t: Any) -> Any:
        a = 3 * (1 + t) / (1 - t)
        return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)

    def stirling_rest(z: Any) -> Any:
        x = z**-0.5
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    def erfinv_over_x(v: Any) -> Any:
        x = mp.sqrt(-mp.expm1(-(v + 3)))
        return mp.erfinv(x) / x

    span = [-0.3467, 0.3468]
    fit_both("(exp(r) - 1 - r) / r^2 in r", lambda r: (mp.expm1(r) - r) / r**2, span, 6, 11)
    rest = lambda z: 2 * (tail(mp.atanh)(z) - 1 / mp.mpf(3)) / z  # noqa: E731
    fit_both("(2 atanh(s) - 2s - 2s^3/3) / s^5 in s^2", rest, [start, 0.02944], 3, 8)
    fit_both("(sinh(x) - x) / x^3 in x^2", tail(mp.sinh), [start, 1], 3, 7)
    fit_both("(sin(x) - x) / x^3 in x^2", tail(mp.sin), [start, 0.618], 3, 6)
    fit_both("(cos(x) - 1) / x^2 in x^2", lambda z: (mp.cos(z**0.5) - 1) / z, [start, 0.618], 4, 7)
    fit_both("(asin(x) - x) / x^3 in x^2", tail(mp.asin), [start, 0.25], 5, 13)
    fit_both("(atan(x) - x) / x^3 in x^2", tail(mp.atan), [start, 1], 9, 21)
    fit_both("erf(x) / x in x^2", lambda z: mp.erf(z**0.5) / z**0.5, [start, 1], 7, 12)
    fit_both("erfc(a) exp(a^2) (1 + 2a) in (a - 3) / (a + 3)", scaled_erfc, [-1, 0.81], 11, 23)
    fit_both("erfinv(x) / x in -log(1 - x^2) - 3", erfinv_over_x, [start - 3, 3], 11, 25)
    fit_both("lgamma(2 + t) / t in t", lambda t: mp.loggamma(2 + t) / t, [-0.5, 0.5001], 9, 18)
    fit_both(
        "x times the rest of Stirling's series in 1 / x^2", stirling_rest, [start, 1 / 56], 2, 6
    )
    fit_both("sinc(x) in x^2", lambda z: mp.sincpi(z**0.5), [start, 0.25], 5, 9)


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
    fit_those_of_both_widths()


if __name__ == "__main__":
    main()
