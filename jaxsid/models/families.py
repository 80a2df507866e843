"""The functions that a search may offer, family by family, each with its prior.

A family has a rate λ: how many of its members the average equation holds. Each of its n members
is then present with the odds λ/n, and costs 2 log(1 + n/λ). The rates of the monomials and ratios
were counted in the 365 equations of ODEBase (`benchmarks/prior.py`). That collection is all
biology, so those of waves, kinks and odd powers of signed variables are a judgement.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy
from sympy import Abs, cos, exp, log, sign, sin, sqrt, tanh

from .terms import Constant, Function, times

Data = Mapping[sympy.Symbol, np.ndarray]
Factors = tuple[sympy.Symbol, ...]
# By degree. Each further degree is a fifth as common.
_MONOMIAL_RATES = (0.26, 1.19, 0.69, 0.04)
# Where a variable takes both signs, a mirror symmetry often leaves the cube and not the square.
_SIGNED_CUBIC_RATE = 0.2
# A quantity that cannot go negative mostly changes in proportion to itself: the share of the
# monomials of each degree that hold the equation's own state.
_OWN_SHARES = (0.0, 0.63, 0.86, 0.93)
# Without any of its divisors beside it, a power is this much rarer, and a product this much.
_ORPHAN_POWER, _ORPHAN_PRODUCT = 4.0, 1.0
_COMPOUND = 4.0


def price(members: float, rate: float) -> float:
    """That of one of so many equally likely members of a family."""
    return 2 * math.log1p(members / rate)


@functools.lru_cache(maxsize=1024)
def monomials(
    variables: tuple[sympy.Symbol, ...],
    degree: int,
    signed: frozenset[sympy.Symbol] = frozenset(),
    own: sympy.Symbol | None = None,
    centres: tuple[tuple[sympy.Symbol, float], ...] = (),
    inputs: tuple[sympy.Symbol, ...] = (),
) -> tuple[Function, ...]:
    """Every monomial up to `degree`, priced for the equation of the never negative state `own`.

    A variable with a centre is measured from there. Its zero is then arbitrary, so each power of
    it brings the lower ones along.
    """
    shifted = {z: z - centre for z, centre in centres}

    def formula(factors: Iterable[sympy.Symbol]) -> sympy.Expr:
        return functools.reduce(times, (shifted.get(z, z) for z in factors), sympy.S.One)

    def monomial(factors: Factors) -> Function:
        order, fixed = len(factors), [z for z in factors if z not in shifted]
        powers = ([(z,) * n for n in range(most + 1)] for z, most in Counter(factors).items())
        lower = {sum(parts, ()) for parts in itertools.product(*powers)} - {factors}
        # A power comes with the one below it, or two below where the variable has both signs.
        raised = [z for z in dict.fromkeys(factors) if factors.count(z) > 1]
        parents = {_without(factors, z, n) for z in raised for n in (1, 1 + (z in signed))} or lower
        # An input changes how fast a plant moves far less often than it pushes it.
        if modulated := 0 < sum(z in inputs for z in factors) < order:
            parents = {tuple(z for z in factors if z not in inputs)}
        implied = (part for part in lower if [z for z in part if z not in shifted] == fixed)
        return Function(
            formula(factors),
            _monomial_price(factors, variables, signed, own) + 2 * modulated,
            premises=(("an arbitrary zero", 4.0),) * (len(fixed) < order),
            divisors=frozenset(map(formula, parents - {()})),
            orphan_price=(order > 1) * (_ORPHAN_POWER if raised or modulated else _ORPHAN_PRODUCT),
            implied=frozenset(map(formula, implied)),
            alias=functools.reduce(times, factors, sympy.S.One),
        )

    orders = (itertools.combinations_with_replacement(variables, n) for n in range(degree + 1))
    return tuple(map(monomial, itertools.chain(*orders)))


def _monomial_price(
    factors: Factors, variables: Factors, signed: frozenset[sympy.Symbol], own: sympy.Symbol | None
) -> float:
    order, count = len(factors), len(variables)
    members, odd = math.comb(count + order - 1, order), order >= 3 and signed.intersection(factors)
    rate = (_SIGNED_CUBIC_RATE if odd else _MONOMIAL_RATES[min(order, 3)]) / 5 ** max(order - 3, 0)
    if not (own in variables and order and count > 1):
        return price(members + 1, rate)
    share, holding = _OWN_SHARES[min(order, 3)], math.comb(count + order - 2, order - 1)
    if own in factors:
        return price(holding + 1, rate * share)
    return price(members - holding, rate * (1 - share))


def _without(factors: Factors, z: sympy.Symbol, count: int) -> Factors:
    return factors[: factors.index(z)] + factors[factors.index(z) + count :]


@functools.lru_cache(maxsize=1 << 14)
def _is_unusual(formula: sympy.Expr) -> bool:
    return formula.has(sympy.Function)


def multiplied(left: Iterable[Function], right: Sequence[Function]) -> list[Function]:
    """Every product of a function from each side, at the sum of their prices.

    Two unusual functions meet in one term more rarely than their rates suggest.
    """
    return [
        Function(
            times(f.formula, g.formula),
            f.price + g.price + _COMPOUND * (_is_unusual(f.formula) and _is_unusual(g.formula)),
            (*f.premises, *g.premises),
            (*f.constants, *g.constants),
        )
        for f in left
        for g in right
    ]


def factors(variables: Iterable[sympy.Symbol], count: int) -> list[Function]:
    """What another function may be multiplied by: 1, or about as often one of `count` variables."""
    return [Function(sympy.S.One, 0.0), *(Function(z, price(count, 1.0)) for z in variables)]


def _resolves_a_wave(values: np.ndarray) -> bool:
    """Whether the sine bends over the range of the data, and the samples resolve it."""
    return bool(np.ptp(values) > 0.8 and np.median(np.abs(np.diff(values))) < 1)


def _angle(z: sympy.Symbol, data: np.ndarray, degrees: bool = False) -> tuple[str, float]:
    """The premise that z is an angle. One that is never negative is far more often an amount."""
    unit = "degrees" if degrees else "radians"
    return f"{z} is an angle in {unit}", (3.0 if data.min() < 0 else 10.0) + 5 * degrees


def waves(values: Data, count: int) -> list[Function]:
    """Sines and cosines of each variable, in radians or degrees, among `count` variables."""
    angles = [(z, _angle(z, data)) for z, data in values.items() if _resolves_a_wave(data)]
    angles += [
        (sympy.pi * z / 180, _angle(z, data, degrees=True))
        for z, data in values.items()
        if np.ptp(data) > 60 and _resolves_a_wave(np.radians(data))
    ]
    return [
        Function(wave(angle), price(count, rate), (premise,))
        for angle, premise in angles
        for wave, rate in [(sin, 0.5), (cos, 0.3)]
    ]


def powers_and_kinks(values: Data, count: int) -> list[Function]:
    """Roots, logarithms, reciprocals, |z| and sign z, where they are defined on the data."""
    rates = {}
    for z, data in values.items():
        low, high = data.min(), data.max()
        if low >= 0:
            rates |= {sqrt(z): 0.01} | ({log(z): 0.01} if low > 0 else {})
        if low < 0 < high:
            rates |= {Abs(z): 0.02, sign(z): 0.02}
        if low > 0 or high < 0:
            rates |= {1 / z: 0.025, 1 / z**2: 0.003}
    return [Function(formula, price(count, rate)) for formula, rate in rates.items()]


def transcendentals(values: Data, count: int) -> list[Function]:
    """exp(±z), tangents, and waves of differences. They hold only in one choice of units."""
    found = []
    for (y, first), (z, second) in itertools.combinations(values.items(), 2):
        if _resolves_a_wave(first - second):
            both = _angle(y, first), _angle(z, second)
            found.append(Function(sin(y - z), price(count, 0.5), both))
            found.append(Function(cos(y - z), price(count, 0.1), both))
    for z, data in values.items():
        if np.abs(data).max() < 30 and np.ptp(data) > 0.2:
            found += [Function(exp(z), price(count, 0.002)), Function(exp(-z), price(count, 0.004))]
        for ratio, divisor in [(sin(z) / cos(z), np.cos(data)), (cos(z) / sin(z), np.sin(data))]:
            if _resolves_a_wave(data) and np.ptp(np.sign(divisor)) == 0:
                found.append(Function(ratio, price(count, 0.02), (_angle(z, data),)))
    return found


class Shape(NamedTuple):
    """Functions that share fitted constants, and guesses for those that cover the data."""

    functions: tuple[Function, ...]
    constants: tuple[Constant, ...]
    guesses: list[tuple[float, ...]]

    def times(self, factors: Sequence[Function]) -> "Shape":
        """Its products with each factor. A function of z mostly scales a variable other than z."""
        own = self.functions[0].formula.free_symbols - {c.symbol for c in self.constants}
        factors = [replace(f, price=f.price + _COMPOUND * (own == {f.formula})) for f in factors]
        return self._replace(functions=tuple(multiplied(self.functions, factors)))


# The rate of each family, and its forms.
_FAMILIES = {
    "saturation": (0.2, lambda z, k: [z / (k + z), 1 / (k + z)]),
    "hill2": (0.014, lambda z, k: [z**2 / (k + z**2), 1 / (k + z**2), z / (k + z**2)]),
    "hill": (0.008, lambda z, k, n: [z**n / (k**n + z**n), 1 / (k**n + z**n)]),
    "sigmoid": (0.01, lambda z, a, b: [1 / (1 + exp(a * (b - z)))]),
    "tanh": (0.01, lambda z, a: [tanh(a * z)]),
    "exponential": (0.01, lambda z, a: [exp(a * z)]),
    "power": (0.005, lambda z, p: [z**p]),
    "wave": (0.002, lambda z, a: [sin(a * z), cos(a * z)]),
    "forcing": (0.3, lambda z, a: [sin(a * z), cos(a * z)]),
    "competition": (0.022, lambda y, z, a, b: [1 / (1 + a * y + b * z)]),
    "binding": (0.011, lambda y, z, k: [1 / (k + y * z)]),
}
# A family in some variables, the (lower, upper, reach) of each constant, and their guesses.
Outline = tuple[str, Factors, list[tuple[float, float, float]], Iterable[Sequence[float]]]


@functools.lru_cache(maxsize=1 << 14)
def _member(family: str, variables: tuple[sympy.Symbol, ...], copy: int, constants: int) -> tuple:
    """The label, the constants' symbols and the formulas of one member."""
    label = f"{family}({', '.join(map(str, variables))}) {copy}"
    symbols = [sympy.Symbol(f"{label} {place}") for place in range(constants)]
    return label, symbols, _FAMILIES[family][1](*variables, *symbols)


def shapes(
    values: Data, count: int, cycles: Mapping[sympy.Symbol, list[float]], fitted: Container
) -> Iterator[Shape]:
    """Each family's members whose constants are `fitted`, and one more. `cycles` are periods."""
    for family, variables, ranges, guesses in _outlines(values, cycles):
        members = 1 if family == "forcing" else math.comb(count, len(variables))
        for copy in itertools.count():
            label, symbols, forms = _member(family, variables, copy, len(ranges))
            pairs = zip(symbols, ranges, strict=True)
            constants = tuple(Constant(symbol, 1.0, *own) for symbol, own in pairs)
            premises = ((label, price(members, _FAMILIES[family][0])),)
            functions = tuple(
                Function(f, price(len(forms), 0.5), premises, constants) for f in forms
            )
            new = symbols[0] not in fitted
            yield Shape(functions, constants, [*map(tuple, guesses)] if new else [])
            if new:
                break


def _outlines(values: Data, cycles: Mapping[sympy.Symbol, list[float]]) -> Iterator[Outline]:
    """The families that are defined on the data."""
    varying = {z: data for z, data in values.items() if np.ptp(data) > 1e-6 * np.abs(data).max()}
    for z, data in varying.items():
        low, high = float(data.min()), float(data.max())
        span, top = high - low, max(-low, high)
        knees = top * np.geomspace(0.02, 3, 7)[:, None]
        centres = low + span * np.array([0.15, 0.4, 0.6, 0.85])
        if low > -0.01 * high:
            yield "saturation", (z,), [(max(1e-6 * top, -2 * low), 1e3 * top, 0)], knees
        # Around zero, a narrow knee would single out the few samples that fall on it.
        narrowest = top * (0.01 if low < 0 < high else 1e-4)
        yield "hill2", (z,), [(narrowest**2, 1e3 * top**2, 0)], knees**2
        if low > 0:
            ranges = [(1e-4 * top, 1e2 * top, 0), (0.5, 12, 1)]
            yield "hill", (z,), ranges, [(centre, 4.0) for centre in centres]
            yield "power", (z,), [(-6, 6, 0.5)], [(-0.5,), (0.5,), (1.5,), (2.5,)]
        if low < 0 < high:
            yield "tanh", (z,), [(1e-3 / span, 1e3 / span, 0)], np.c_[[3, 6, 12, 24]] / span
        # Far from zero these would overflow.
        if top < 10 * span:
            ranges = [(-60 / span, 60 / span, 0), (low - span, high + span, span / 4)]
            slopes, rates = np.array([-12, -4, 4, 12]), np.c_[[-1, -2.5, -6, 1, 2.5, 6]]
            yield "sigmoid", (z,), ranges, [*itertools.product(slopes / span, centres)]
            yield "exponential", (z,), [(-50 / span, 50 / span, 0)], rates / span
        if z in cycles:
            yield "forcing", (z,), [(0, np.inf, 0)], [(2 * np.pi / period,) for period in cycles[z]]
        else:
            yield "wave", (z,), [(0.1 / span, 100 / span, 0)], np.c_[[2, 4, 6, 9, 12]] / span
    positive = {z: data for z, data in varying.items() if data.min() >= 0}
    for (y, first), (z, second) in itertools.combinations(positive.items(), 2):
        weights = (np.array([1, 10]) / data.max() for data in (first, second))
        yield "competition", (y, z), [(0, np.inf, 0)] * 2, [*itertools.product(*weights)]
        if (top := (first * second).max()) > 0:
            yield "binding", (y, z), [(1e-6 * top, 1e3 * top, 0)], top * np.c_[[0.03, 0.2, 1]]
