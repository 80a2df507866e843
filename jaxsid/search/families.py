"""The functions that the search may offer, family by family, each with its price.

A price is in units of chi-squared, and comes on top of what any term costs. A degree costs 1.5.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy import Abs, cos, exp, log, sign, sin, sqrt, tanh

from .terms import Constant

DEGREE_PRICE = 1.5
# On top of that for each degree past the third.
_HIGH_DEGREE_PRICE = 3.0
# For a plain sine or cosine, the commonest of the other functions.
WAVE_PRICE = 7.0
# For a term that the user suggested.
REQUESTED_PRICE = 1.5

# A function and its price.
Priced = tuple[Any, float]
Values = Mapping[sympy.Symbol, np.ndarray]


@functools.lru_cache(maxsize=256)
def monomials(variables: tuple[sympy.Symbol, ...], degree: int) -> tuple[Priced, ...]:
    """Every monomial up to `degree`, by rising degree."""
    return tuple(
        (sympy.Mul(*factors), DEGREE_PRICE * count + _HIGH_DEGREE_PRICE * max(count - 3, 0))
        for count in range(degree + 1)
        for factors in itertools.combinations_with_replacement(variables, count)
    )


def times(left: Sequence[Priced], right: Sequence[Priced], rebate: float = 0) -> list[Priced]:
    """Every product of a function from each side, at the sum of their prices."""
    return [(_product(f, g), p + q - rebate) for (f, p), (g, q) in itertools.product(left, right)]


@functools.lru_cache(maxsize=1 << 16)
def _product(left: Any, right: Any) -> Any:
    return left * right


def _is_angle(values: np.ndarray) -> bool:
    """Whether the sine bends over the range of the data, and the samples resolve it."""
    return bool(np.ptp(values) > 0.2 and np.median(np.abs(np.diff(values))) < 1)


def waves(values: Values) -> list[Priced]:
    """Sines and cosines of each variable, in radians or degrees."""
    angles = [(z, WAVE_PRICE) for z, data in values.items() if _is_angle(data)]
    degrees = [z for z, data in values.items() if np.ptp(data) > 60 and _is_angle(np.radians(data))]
    # A quantity that is never negative is more often a count than an angle.
    angles += [(sympy.pi * z / 180, 13.0 if values[z].min() < 0 else 17.0) for z in degrees]
    return [(wave(angle), price) for angle, price in angles for wave in (sin, cos)]


def plain_functions(values: Values) -> list[Priced]:
    """Functions with no constant inside, where they are defined on the data."""
    found = []
    for (y, first), (z, second) in itertools.combinations(values.items(), 2):
        if _is_angle(first - second):
            found += [(sin(y - z), 11.0), (cos(y - z), 12.0)]
    for z, data in values.items():
        low, high, functions = data.min(), data.max(), []
        if max(-low, high) < 30 and high - low > 0.2:
            functions += [exp(z), exp(-z)]
        if low > 0:
            functions += [log(z)]
        if low >= 0:
            functions += [sqrt(z)]
        if low < 0 < high:
            functions += [Abs(z), sign(z)]
        found += [(function, 12.0) for function in functions]
        if low > 0 or high < 0:
            found += [(1 / z, 10.0), (1 / z**2, 14.0)]
        for ratio, divisor in [(sin(z) / cos(z), np.cos(data)), (cos(z) / sin(z), np.sin(data))]:
            if _is_angle(data) and np.ptp(np.sign(divisor)) == 0:
                found.append((ratio, 14.0))
    return found


def periods(times: np.ndarray, series: np.ndarray) -> list[float]:
    """The periods of the three highest peaks in the spectrum of some columns."""
    order, grid = np.argsort(times), np.linspace(times.min(), times.max(), len(times))
    even = np.array([np.interp(grid, times[order], column[order]) for column in series.T])
    even = (even - even.mean(1, keepdims=True)) * np.hanning(len(grid))
    power = (np.abs(np.fft.rfft(even, 8 * len(grid))) ** 2).sum(0)
    peaks = np.flatnonzero((power[1:-1] > power[2:]) & (power[1:-1] > power[:-2])) + 1
    return list(8 * np.ptp(times) / peaks[np.argsort(-power[peaks])[:3]])


class Shape(NamedTuple):
    """Functions that share fitted constants, at one first guess of those constants."""

    family: str
    functions: tuple[Priced, ...]
    constants: dict[sympy.Symbol, Constant]
    requested: bool = False


@functools.lru_cache(maxsize=1 << 14)
def _instance(family: str, variables: tuple[sympy.Symbol, ...], index: int) -> tuple[Any, ...]:
    """The label, functions and constants of one member. Each member has symbols of its own."""
    label = f"{family}({', '.join(map(str, variables))})"
    form = _FORMS[family]
    count = form.__code__.co_argcount - len(variables)
    symbols = [sympy.Symbol(f"{label} {index} {place}") for place in range(count)]
    return label, tuple(form(*variables, *symbols)), symbols


_FORMS = {
    "saturation": lambda z, k: [(z / (k + z), 3.0), (1 / (k + z), 4.0)],
    "hill2": lambda z, k: [(z**2 / (k + z**2), 4.5), (1 / (k + z**2), 4.5), (z / (k + z**2), 5.0)],
    "hill": lambda z, k, n: [(z**n / (k**n + z**n), 4.0), (1 / (k**n + z**n), 4.0)],
    "sigmoid": lambda z, a, b: [(1 / (1 + exp(b - a * z)), 4.0)],
    "tanh": lambda z, a: [(tanh(a * z), 6.0)],
    "exponential": lambda z, a: [(exp(a * z), 5.0)],
    "power": lambda z, p: [(z**p, 6.0)],
    "wave": lambda z, a: [(sin(a * z), 10.0), (cos(a * z), 10.0)],
    "competition": lambda y, z, a, b: [(1 / (1 + a * y + b * z), 4.0)],
    "binding": lambda y, z, k: [(1 / (k + y * z), 6.0)],
}


def _guesses(data: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """For each family in one variable, first guesses that cover the range of the data."""
    low, high = float(data.min()), float(data.max())
    span, top = high - low, max(-low, high)

    def positive(guess: float, lower: float = 0) -> Constant:
        return Constant(guess, lower + 1e-6 * guess, 1e3 * guess)

    for share in (0.03, 0.1, 0.3, 1, 3):
        if low > -0.01 * high:
            yield "saturation", positive(share * top, max(0, -2 * low))
        # Around zero, a narrow knee would single out the few samples that fall on it.
        yield "hill2", positive((share * top) ** 2, (0.01 * top) ** 2 * (low < 0 < high))
    for share in (0.15, 0.5, 0.85):
        centre = low + share * span
        if low > 0:
            yield "hill", positive(centre), Constant(4.0, 0.5, 12)
        for slope in (-12 / span, -4 / span, 4 / span, 12 / span):
            yield (
                "sigmoid",
                Constant(slope, -60 / span, 60 / span),
                Constant(slope * centre, reach=1.0),
            )
    for rate in (1 / span, 3 / span, 9 / span):
        if rate * top < 50:
            yield "exponential", Constant(rate)
            yield "exponential", Constant(-rate)
        if low < 0 < high:
            yield "tanh", positive(3 * rate)
    if low > 0:
        for power in (-0.5, 0.5, 1.5, 2.5):
            yield "power", Constant(power, -6, 6, reach=0.3)
    for turn in (2, 4, 6, 9, 12):
        yield "wave", positive(turn / span)


def shapes(values: Values, cycles: Mapping[Any, list[float]]) -> list[Shape]:
    """Members of the families with a constant inside, where they are defined on the data."""
    varying = {z: data for z, data in values.items() if np.ptp(data) > 1e-6 * np.abs(data).max()}
    members: list[Any] = [((z,), guess) for z, data in varying.items() for guess in _guesses(data)]
    members += [
        ((z,), ("wave", Constant(2 * np.pi / each, 0))) for z in cycles for each in cycles[z]
    ]
    positive = {z: data for z, data in varying.items() if data.min() >= 0}
    for (y, first), (z, second) in itertools.combinations(positive.items(), 2):
        for share in (0.1, 1):
            rates = (Constant(1 / (share * data.max()), 0) for data in (first, second))
            members.append(((y, z), ("competition", *rates)))
            if (bound := share * (first * second).max()) > 0:
                members.append(((y, z), ("binding", Constant(bound, 1e-6 * bound))))
    found, counts = [], {}
    for variables, (family, *constants) in members:
        counts[family, variables] = index = counts.get((family, variables), -1) + 1
        label, functions, symbols = _instance(family, variables, index)
        found.append(Shape(label, functions, dict(zip(symbols, constants, strict=True))))
    return found
