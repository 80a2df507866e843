"""First values for the user's constants and for hidden states, when none were given."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from ..models.formula import derivative, evaluate
from .experiment import Knowledge
from .families import REQUESTED_PRICE, Shape
from .fit import Fit
from .record import Record
from .structure import Structure, user_constant
from .terms import Constant

_MOST_GUESSES = 27


def balanced_sizes(
    equalities: Sequence[tuple[Any, Any]], sizes: Mapping[Any, float], unknown: Mapping[Any, float]
) -> dict[Any, float]:
    """The sizes of the `unknown` symbols at which everything that is added or equated is alike.

    That is dimensional analysis: least squares in the logarithms, in which a function's argument
    is near 1. The values in `unknown` only settle what the formulas leave open.
    """
    basis = np.eye(len(unknown) + 1)
    place = dict(zip(unknown, basis, strict=False))
    rows = [1e-3 * (place[symbol] - np.log(size) * basis[-1]) for symbol, size in unknown.items()]

    def size_of(node: Any) -> np.ndarray:
        if node in place:
            return place[node]
        if node.is_Atom:
            return np.log(abs(sizes[node] if node.is_Symbol else float(node)) or 1) * basis[-1]
        parts = [size_of(part) for part in node.args]
        if node.is_Mul:
            return np.sum(parts, axis=0)
        if node.is_Pow and node.exp.is_Number:
            return float(node.exp) * parts[0]
        if node.is_Add or node.func in (sympy.Min, sympy.Max, sympy.Abs):
            mean = np.mean(
                [p for p, part in zip(parts, node.args, strict=True) if part != 0], axis=0
            )
            rows.extend(p - mean for p, part in zip(parts, node.args, strict=True) if part != 0)
            return mean
        if node.is_Pow:
            rows.append(parts[1])
            return parts[0]
        if node.func not in (sympy.sign, sympy.Heaviside):
            rows.extend(parts)
        return 0 * basis[-1]

    for left, right in equalities:
        difference = size_of(left) - (0 if right is None else size_of(right))
        rows.append(difference * (right is not None))
    system = np.reshape(rows, (-1, len(basis)))
    logs = np.linalg.lstsq(system[:, :-1], -system[:, -1])[0]
    return dict(zip(unknown, np.exp(logs).tolist(), strict=True))


def within(constant: Constant, guess: float) -> float:
    """The guess, or a value well inside the bounds if it lies outside them."""
    lower, upper = constant.lower, constant.upper
    for value in (guess, -guess, (lower + upper) / 2, lower + abs(guess), upper - abs(guess)):
        if lower < value < upper:
            return value
    return lower


def _root_mean_squares(values: Mapping[Any, np.ndarray]) -> dict[Any, float]:
    return {symbol: float(np.sqrt(np.mean(data**2))) for symbol, data in values.items()}


def requested_shapes(fit: Fit, knowledge: Knowledge) -> list[Shape]:
    """The user's terms that hold constants, at a grid of guesses. Terms share their constants."""
    structure, groups = fit.structure, []
    for term in knowledge.terms:
        if own := term.free_symbols - {*structure.variables}:
            joined = [group for group in groups if group[0] & own]
            groups = [group for group in groups if group not in joined]
            groups.append(
                (own.union(*(g[0] for g in joined)), [*(t for g in joined for t in g[1]), term])
            )
    shapes = []
    for inside, terms in groups:
        shared = {s: fit.values[s] for s in fit.constants if s in inside}
        symbols = sorted(inside - shared.keys(), key=str)
        given = {s: knowledge.guesses[s.name] for s in symbols if s.name in knowledge.guesses}
        known = _root_mean_squares(fit.visited) | shared | given
        sizes = balanced_sizes(
            [(t, None) for t in terms], known, {s: 1.0 for s in symbols if s not in given}
        )
        factors = (1, 0.3, 3, -1, 0.1, 10, -0.3, -3, 0.03)
        factors = factors[: max(round(_MOST_GUESSES ** (1 / max(len(sizes), 1))), 1)]
        for index, chosen in enumerate(itertools.product(factors, repeat=len(sizes))):
            guesses = given | {
                s: sizes[s] * factor for s, factor in zip(sizes, chosen, strict=True)
            }
            own = {s: sympy.Symbol(f"{s.name} {index} requested") for s in symbols}
            constants = {own[s]: user_constant(s.name, knowledge) for s in symbols}
            constants = {
                own[s]: replace(
                    constants[own[s]],
                    guess=within(constants[own[s]], guesses[s]),
                    reach=0.1 * abs(guesses[s]),
                )
                for s in symbols
            }
            functions = tuple((term.xreplace(own), REQUESTED_PRICE) for term in terms)
            values = fit.everywhere | {
                symbol: constant.guess for symbol, constant in constants.items()
            }
            if np.isfinite(evaluate((f for f, _ in functions), values, np)).all():
                shapes.append(
                    Shape(f"{terms[0]} {index % 3}", functions, constants, requested=True)
                )
    return shapes


def guess_unknowns(
    structure: Structure,
    record: Record,
    xs: np.ndarray,
    noise: np.ndarray,
    hidden: list[int],
    knowledge: Knowledge,
) -> tuple[Record, np.ndarray, np.ndarray]:
    """Give sizes to the hidden states and, in `structure`, guesses to the constants."""
    points = np.hstack([xs, record.mesh.us[:, 2]]).T
    known = _root_mean_squares(dict(zip(structure.variables, points, strict=True)))
    known |= {
        s: knowledge.guesses[s.name] for s in structure.constants if s.name in knowledge.guesses
    }
    typical = np.delete(record.scale, hidden).mean()
    unknown = {symbol: 1.0 for symbol in structure.constants if symbol not in known}
    unknown |= {
        structure.states[i]: typical
        for i in hidden
        if not (record.samples.exact[:, i] & (xs[:, i] != 0)).any()
    }
    rates = [(entry, record.rate * structure.states[state]) for state, entry in structure.offset]
    sizes = known | balanced_sizes(
        [*rates, *((q, None) for q in structure.quantities)], known, unknown
    )
    entries = [entry for _, entry in structure.offset]
    for symbol, constant in structure.constants.items():
        slopes = [derivative(entry, symbol) for entry in entries]
        linear = any(slope != 0 for slope in slopes) and not any(
            slope.has(symbol) for slope in slopes
        )
        even = any(slope != 0 for slope in slopes) and all(
            entry.xreplace({symbol: -symbol}) == entry for entry in entries
        )
        if even and constant.lower < 0 < min(constant.upper, constant.guess):
            constant = replace(constant, lower=0.0)
        guess = (
            constant.guess if symbol.name in knowledge.guesses else within(constant, sizes[symbol])
        )
        reach = (3 if linear and not hidden else 0.02 if hidden else 0.1) * (abs(guess) or 1)
        structure.constants[symbol] = replace(constant, guess=guess, reach=reach)
    xs, noise, scale, speed = xs.copy(), noise.copy(), record.scale.copy(), record.speed.copy()
    for state in hidden:
        scale[state] = size = abs(sizes[structure.states[state]])
        xs[:, state] = size if structure.states[state] in unknown else xs[:, state]
        speed[state] = size * record.rate
        noise[:, state] = (
            (1e-3 * size) ** 2,
            0,
            (noise[2, state] > 0) * 1e-4 * size**2 * record.rate,
        )
    least = record.least_noise * (scale / record.scale) ** 2
    return (
        replace(
            record,
            hidden=np.isin(np.arange(len(scale)), hidden),
            scale=scale,
            speed=speed,
            least_noise=least,
        ),
        xs,
        noise,
    )
