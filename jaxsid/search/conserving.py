"""A model as `Equations`, and a fit with the invariants that it nearly has made exact."""

import itertools
from dataclasses import replace

import numpy as np
import sympy

from ..formulas.evaluate import derivative, evaluate
from ..formulas.operations import as_expression
from ..invariants.constrain import nearest_conserving
from ..models.equations import Equations
from ..models.terms import Constant, Term, as_vector
from .problem import Problem
from .score import Fit, Values, constants_of, fit_terms

# About one system in four conserves more than its terms alone imply.
_CONSERVING_PRICE = 2.0


def as_equations(problem: Problem, values: Values) -> tuple[Equations, list[Term | sympy.Symbol]]:
    """The field with a name for each parameter, the user's or a free one; and each one's key."""
    space, terms = problem.space, [key for key in values if isinstance(key, Term)]
    constants = constants_of(replace(problem, sensor=None), terms)
    taken = {each.name for each in (*space.variables, *constants, *space.constants.values())}
    fresh = (name for index in itertools.count(1) if (name := f"c{index}") not in taken)
    names = [next(fresh) for _ in terms] + [constant.name or next(fresh) for constant in constants]
    symbols = [sympy.Symbol(name) for name in names]
    # Constants of a quantity that no term uses cannot be fitted, and keep their guesses.
    renamed = {symbol: sympy.Float(constant.guess) for symbol, constant in space.constants.items()}
    renamed |= {c.symbol: s for c, s in zip(constants, symbols[len(terms) :], strict=True)}
    rows: list[list[sympy.Expr]] = [[] for _ in space.states]
    vectors = [space.offset, *(term.vector for term in terms)]
    for factor, vector in zip([sympy.S.One, *symbols], vectors, strict=False):
        for row, entry in vector:
            rows[row].append(factor * entry.xreplace(renamed))
    bounds = [(0 if term.direction.one_sided else None, None) for term in terms]
    keys = [*terms, *(constant.symbol for constant in constants)]
    quantities = [as_expression(quantity.xreplace(renamed)) for quantity in space.quantities]
    model = Equations(
        {state.name: sympy.Add(*row) for state, row in zip(space.states, rows, strict=True)},
        {name: values[key] for name, key in zip(names, keys, strict=True)},
        inputs=[symbol.name for symbol in space.inputs],
        bounds=dict(zip(names, [*bounds, *((c.lower, c.upper) for c in constants)], strict=True)),
        invariants=quantities[: len(space.invariants)],
        decreasing=None if space.decreasing is None else quantities[-1],
    )
    return model, keys


def conserving(fit: Fit) -> Fit | None:
    """The same terms, fitted so that what they nearly conserve is conserved exactly.

    None if there is no such quantity. One that the process noise moves is not conserved.
    """
    problem, space, dim = fit.problem, fit.problem.space, len(fit.problem.space.states)
    if not fit.size or space.decreasing is not None or dim < 2 or fit.loose[:dim].all():
        return None
    model, keys = as_equations(problem, fit.values)
    named = {constant.name for constant in fit.constants if constant.name}
    sampled, size = problem.grid.sampled, len(keys)
    inputs = {u.name: fit.visited[u][sampled] for u in space.inputs}
    covariance = fit.estimate.covariance[:size, :size] * fit.correlation
    found = nearest_conserving(model, covariance, fit.xs[sampled, :dim], inputs=inputs, keep=named)
    # The user asked for the value of each named constant, so none may be eliminated.
    if found is None or not named.isdisjoint(found.eliminated):
        return None
    exact, given = found.model, len(space.invariants)
    discovered = _independent(exact, given, fit.visited)
    if not discovered or sympy.Tuple(*discovered).has(*itertools.compress(space.states, fit.loose)):
        return None
    constants = {}
    for (name, value), bounds in zip(exact.constants.items(), exact.bounds, strict=True):
        symbol, own = sympy.Symbol(name), name if name in named else None
        constants[symbol] = Constant(symbol, value, *bounds, reach=abs(value), name=own)
    # The terms cost what they did, and the parameters that are gone cost nothing.
    price = fit.term_price + fit.occam(1.0) - fit.occam(1.0, as_constants=True)
    price += _CONSERVING_PRICE * bool(found.removed)
    tied = replace(space, offset=as_vector(exact.expressions), directions=(), constants=constants)
    tied = replace(tied, invariants=(*exact.invariants[:given], *discovered), price=price)
    sensed = (constant.symbol for constant in fit.constants[size - len(fit.terms) :])
    return fit_terms(replace(problem, space=tied), {s: fit.values[s] for s in sensed}, fit.point)


def _independent(
    model: Equations, given: int, visited: dict[sympy.Symbol, np.ndarray]
) -> tuple[sympy.Expr, ...]:
    """The model's invariants after the first `given`, less those that are functions of others."""
    rng, states = np.random.default_rng(0), [sympy.Symbol(name) for name in model.states]
    values = {z: rng.permutation(data)[:5] for z, data in visited.items()}
    values |= {sympy.Symbol(name): np.array(value) for name, value in model.constants.items()}
    spread, kept, rows = np.array([np.ptp(visited[z]) or 1 for z in states]), [], []
    for index, invariant in enumerate(model.invariants):
        slopes = [derivative(invariant, z) for z in states]
        gradient = np.transpose(evaluate(slopes, values, np)) * spread
        gradient = np.nan_to_num(gradient / np.linalg.norm(gradient, axis=1, keepdims=True))
        if np.median(np.linalg.matrix_rank(np.stack([*rows, gradient], 1), tol=1e-6)) > len(rows):
            rows.append(gradient)
            kept += [invariant] * (index >= given)
    return tuple(kept)
