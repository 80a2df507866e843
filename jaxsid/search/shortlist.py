"""A cheap first sieve, by weak-form regression, for dictionaries too large to whiten."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..models.formula import evaluate
from ..numerics.subset import best_subset
from .fit import Fit
from .revision import linearised
from .terms import Term, padded_width

_MOST_NODES = 20_000
# The whitened survey that follows has the last word, so the sieve is lenient.
_LENIENCE = 0.6


def shortlist(fit: Fit, groups: Sequence[Sequence[Term]]) -> list[Term]:
    """The terms of each group that explain what the fit's states do and its field does not.

    Integrals over windows stand in for the filter: they average the noise without a derivative.
    """
    record, structure = fit.record, fit.structure
    nodes = slice(_MOST_NODES)
    xs, steps, fresh = fit.xs[nodes], record.mesh.steps[nodes], record.mesh.fresh[nodes]
    values = {z: data[nodes] for z, data in fit.visited.items()}
    values |= {s: fit.values.get(s, constant.guess) for s, constant in structure.constants.items()}
    width = int(
        np.clip(0.5 / (record.rate * np.median(steps[steps > 0])), 1, max(len(xs) // 600, 1))
    )
    starts = np.arange(0, len(xs), width)

    def integrals(samples: np.ndarray) -> np.ndarray:
        return np.add.reduceat(steps * (samples + np.roll(samples, 1, -1)) / 2, starts, -1)

    moves = np.add.reduceat(np.where(fresh[:, None], 0, xs - np.roll(xs, 1, 0)), starts).T
    defects = moves - integrals(linearised(fit, xs, record.mesh.us[nodes, 2])[0].T)
    cache: dict[object, np.ndarray] = {}
    kept = []
    for group in filter(None, groups):
        states = [state for state, _ in group[0].direction.vector]
        active = [term for term in fit.terms if any(state in states for state, _ in term.vector)]
        terms = list(dict.fromkeys([*active, *group]))
        if len(states) > 1:
            cache.clear()
        new = list(
            {entry: None for term in terms for _, entry in term.vector if entry not in cache}
        )
        cache |= {
            e: np.nan_to_num(integrals(v))
            for e, v in zip(new, evaluate(new, values, np), strict=True)
        }
        table = np.zeros((padded_width(len(terms)) + 1, len(states), len(starts)))
        for column, term in enumerate(terms):
            for state, entry in term.vector:
                if state in states:
                    table[column, states.index(state)] = cache[entry]
        coefficients = np.array([fit.values[term] for term in active])
        table[-1] = defects[states] + np.tensordot(coefficients, table[: len(active)], 1)
        design = (table / record.scale[states, None]).reshape(len(table), -1).T
        kept += [terms[column] for column in _sieve(design, terms)]
    return kept


def _sieve(design: np.ndarray, terms: Sequence[Term]) -> np.ndarray:
    """Subset search, with the noise level lowered to what each answer leaves."""
    rows, sides = design.shape
    triangle: Any = np.linalg.qr(np.pad(design, ((0, max(sides - rows, 0)), (0, 0))), mode="r")
    price, sign = np.full(sides - 1, np.inf), np.zeros(sides - 1)
    price[: len(terms)] = [_LENIENCE * (np.log(rows * len(terms)) + term.price) for term in terms]
    sign[: len(terms)] = [term.direction.damping for term in terms]
    keep, target = np.zeros(sides - 1, bool), triangle[:, -1].copy()
    left, floor = target, 1e-10 * (target @ target) + 1e-300
    for _ in range(3):
        unit = np.sqrt((left @ left + floor) / rows)
        triangle[:, -1] = target / unit
        keep, coefficients, _ = map(np.asarray, best_subset(triangle, price, sign, keep))
        left = target - unit * triangle[:, :-1] @ coefficients
        if keep.sum() > 12:
            break
    return np.flatnonzero(keep)
