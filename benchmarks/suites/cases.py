"""Systems with known equations: their orbits, and how far other equations are from them."""

import dataclasses
import functools
import json
import warnings

import numpy as np
import sympy
from scipy.integrate import ODEintWarning, odeint


@dataclasses.dataclass
class Case:
    """One entry of a suite. A JSON suite is a list of objects with these fields."""

    name: str
    names: list
    rhs: list
    starts: list
    duration: float
    samples: int
    # Of the field or, where there are invariants, of the skew matrix that goes with the first.
    degree: int | None = None
    invariants: list = ()

    @functools.cached_property
    def symbols(self):
        return [*map(sympy.Symbol, self.names)]

    @functools.cached_property
    def field(self):
        return sympy.sympify(list(self.rhs), dict(zip(self.names, self.symbols, strict=True)))

    @property
    def ts(self):
        return np.linspace(0, self.duration, self.samples)

    @functools.cached_property
    def orbits(self):
        return [self.orbit(self.field, start, 1e-12, 10**6) for start in self.starts]

    @functools.cached_property
    def box(self):
        """Points all over the box that the orbits span."""
        xs = np.vstack(self.orbits)
        return np.random.default_rng(0).uniform(xs.min(0), xs.max(0), (2000, len(self.names)))

    def orbit(self, field, start, tolerance=1e-8, steps=2000):
        """The solution at `ts`, or NaN if it needs more than `steps` between two samples."""
        rates = sympy.lambdify([self.symbols, sympy.Dummy()], field)
        with warnings.catch_warnings(action="error", category=ODEintWarning):
            try:
                return odeint(rates, start, self.ts, rtol=tolerance, atol=tolerance, mxstep=steps)
            except ODEintWarning:
                return np.full((self.samples, len(start)), np.nan)

    def values(self, formulas, points):
        columns = sympy.lambdify(self.symbols, formulas)(*points.T)
        return np.column_stack(np.broadcast_arrays(points[:, 0], *columns)[1:])

    def noisy(self, share, rng):
        """Every orbit, with noise that is a share of each state's spread."""
        size = share * np.vstack(self.orbits).std(0)
        return [rng.normal(xs, size) for xs in self.orbits]

    def has_terms(self, field):
        return coefficients(field).keys() == coefficients(self.field).keys()

    def coefficient_error(self, field):
        errors = coefficients([a - b for a, b in zip(field, self.field, strict=True)])
        true = coefficients(self.field)
        return np.linalg.norm([*errors.values()]) / np.linalg.norm([*true.values()])

    def field_error(self, field):
        found, true = self.values(field, self.box), self.values(self.field, self.box)
        return np.nan_to_num(np.linalg.norm(found - true) / np.linalg.norm(true), nan=np.inf)

    def follows(self, field, xs):
        """Whether a simulation from the first of the states reaches R² = 0.9 over all of them."""
        return bool(np.mean((self.orbit(field, xs[0]) - xs) ** 2) < 0.1 * xs.var(0).mean())

    def conserves(self, quantity):
        """Whether, over the box, the true field is within 0.02 radians of the level sets."""
        gradient = self.values([quantity.diff(x) for x in self.symbols], self.box) * self.box.std(0)
        field = self.values(self.field, self.box) / self.box.std(0)
        sizes = np.linalg.norm(gradient, axis=1) * np.linalg.norm(field, axis=1)
        return bool(np.nanmedian(np.abs((gradient * field).sum(1)) / sizes) < 0.02)


def coefficients(field):
    """{(equation, term): coefficient}, with products multiplied out."""
    tables = [sympy.expand(rate).as_coefficients_dict() for rate in field]
    return {(i, term): float(c) for i, table in enumerate(tables) for term, c in table.items() if c}


def read(path):
    return [Case(**entry) for entry in json.loads(path.read_text())]
