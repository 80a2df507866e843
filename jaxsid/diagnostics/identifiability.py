"""Why other equations fit the data as well, if they do."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import sympy
from jaxtyping import Float

from ..formulas.evaluate import evaluate
from ..models.families import monomials
from ..models.terms import forms
from ..search.posterior import Member, Posterior
from ..search.score import Fit
from .next_start import nearby

Fields = Float[np.ndarray, "states probes"]
_PROBES = 400
_MOST_MONOMIALS = 130
# How much wider than usual the first states and the constants may range in a test of what is known.
_WIDER = 100.0
# Constants that differ by this many standard errors are another solution.
_APART = 5.0


def not_identifiable(posterior: Posterior, advice: Callable[[], str]) -> str | None:
    """The warning. `advice` says what to measure next."""
    # Identifiability is judged before any constraint hides the lack of it.
    fit = posterior.free
    if names := _inseparable(fit):
        return (
            f"The data cannot separate the constants {', '.join(names)}: other values fit as well. "
            "Replace one of them by its known value, or measure more."
        )
    if twin := _twin(fit, posterior.ties):
        return (
            f"Another solution fits as well: {twin}. Choose between them with guesses or bounds "
            "in constants=, or measure another state."
        )
    if fit.terms and (relation := _relation(fit, posterior.chosen is not fit)) is not None:
        return (
            f"The data stay on {relation} = 0, so other equations fit them as well, and these are "
            f"only the simplest. {advice()}"
        )
    if rival := Disagreement().among(posterior):
        return f"{rival} {advice()}"
    return None


@dataclass(frozen=True)
class Disagreement:
    """When other likely models deserve a warning.

    Attributes:
        likely: They have this much probability together,
        share: and each differs by this share of the field,
        part: in this part of the box around the data. In much of that box the data make them agree.
    """

    likely: float = 0.1
    share: float = 0.1
    part: float = 0.1

    def between(self, own: Fields, other: Fields) -> bool:
        """Whether two fields differ. Quantiles, so that no pole or steep corner decides."""
        gap, size = np.quantile(np.abs(np.nan_to_num([other - own, own])), 1 - self.part, axis=2)
        return bool((gap > self.share * size).any())

    def among(self, posterior: Posterior) -> str | None:
        """The likeliest of the models with another field near the data, if those are likely."""
        fit, chosen, rng = posterior.free, posterior.members[0], np.random.default_rng(0)
        points = {z: rng.uniform(*nearby(data), _PROBES) for z, data in fit.visited.items()}
        points |= {u: rng.choice(fit.visited[u], _PROBES) for u in fit.problem.space.inputs}
        points |= fit.numbers
        own, pairs = _field(chosen, points), zip(posterior.members, posterior.weights, strict=True)
        rivals = [(m, w) for m, w in pairs if w > 1e-3 and self.between(own, _field(m, points))]
        if (doubt := sum(weight for _, weight in rivals)) < self.likely:
            return None
        new, lost = _beyond(rivals[0][0], chosen), _beyond(chosen, rivals[0][0])
        added = f"{new} in place of {lost}" if lost else f"{new} as well"
        return (
            f"Models that behave differently near these data have {100 * doubt:.0f} % of the "
            f"probability. The likeliest has {added if new else f'no {lost}'}."
        )


def _field(member: Member, points: dict) -> Fields:
    parts = [(1.0, member.problem.space.offset)]
    parts += [(member.values[term], term.vector) for term in member.terms]
    entries = [(row, factor, entry) for factor, vector in parts for row, entry in vector]
    table = evaluate([entry for *_, entry in entries], points | member.numbers, np)
    total = np.zeros((len(member.problem.space.states), _PROBES))
    for (row, factor, _), values in zip(entries, table, strict=True):
        total[row] += factor * values
    return total


def _beyond(member: Member, other: Member) -> str:
    """The terms of one model that another lacks, in words."""
    numbers = {symbol: sympy.Float(value, 3) for symbol, value in member.numbers.items()}
    states = member.problem.space.states
    terms = [term for term in member.terms if not forms([term]) <= forms(other.terms)]
    shown = ((t.function.alias or t.function.formula, states[t.vector[0][0]]) for t in terms)
    places = {f"{'a constant' if f == 1 else f.xreplace(numbers)} in {x}'" for f, x in shown}
    shown = sorted(places)
    return " and ".join(shown if len(shown) <= 4 else [*shown[:3], f"{len(shown) - 3} more"])


def _relation(fit: Fit, conserving: bool) -> sympy.Expr | None:
    """A polynomial that vanishes on the data, within the precision of the fit, or None.

    Adding it to any equation changes nothing along the data. It counts if it is no more complex
    than the terms of the model. Where an invariant is claimed a quadratic counts too, since one
    ellipse cannot tell a centre from a limit cycle. So it does under process noise, which also
    hides what is merely small on the data.
    """
    problem, along, rng = fit.problem, fit.probes, np.random.default_rng(0)
    box = {z: rng.uniform(data.min(), data.max(), _PROBES) for z, data in along.items()}
    varying = (z for z, data in along.items() if np.ptp(data) > 1e-9 * np.abs(data).max())
    moving = [z for z in varying if len(np.unique(along[z])) > 3]
    entries = [entry.expand() for term in fit.terms for _, entry in term.vector]
    powers = [part.as_powers_dict() for entry in entries for part in sympy.Add.make_args(entry)]
    degrees = (sum(p for z, p in each.items() if z in along and p % 1 == 0) for each in powers)
    noise = np.sqrt(fit.estimate.usual_variance.mean(0)) / problem.scale[: len(problem.counts)]
    samples = problem.grid.sampled.sum()
    precision = max(5 * noise[problem.counts > 0].mean() / np.sqrt(samples), 1e-6)
    wanders = bool(fit.loose.any())
    bar = Disagreement.share if wanders else min(precision, 0.02)
    for order in range(1, int(max([*degrees, 2 * (conserving or wanders)])) + 1):
        functions = [function.formula for function in monomials(tuple(moving), order)]
        if len(moving) < 2 or len(functions) > min(_MOST_MONOMIALS, len(along[moving[0]]) / 3):
            break
        on_data, in_box = (np.array(evaluate(functions, values, np)).T for values in (along, box))
        sizes = np.linalg.norm(in_box, axis=0)
        whitener = np.linalg.pinv(np.linalg.qr(in_box / sizes, mode="r"))
        whitener *= np.sqrt(_PROBES / len(on_data))
        _, thinness, axes = np.linalg.svd(on_data / sizes @ whitener, full_matrices=False)
        if (thin := thinness < bar).any():
            weights = _sparsest(whitener @ axes[thin].T)
            # Some long polynomial comes near any thin attractor. It counts only if it is exact.
            if np.count_nonzero(weights) > len(moving) + 2 and thinness[-1] > precision / 30:
                continue
            weights = weights / sizes / (weights / sizes)[np.flatnonzero(weights)[-1]]
            pairs = zip(weights, functions, strict=True)
            return sympy.Add(*(sympy.Float(w, 3) * f if w != 1 else f for w, f in pairs if w))
    return None


def _sparsest(basis: np.ndarray) -> np.ndarray:
    """The vector of the span with the fewest entries that matter, by Gauss-Jordan elimination."""
    rows = basis.T.copy()
    for index in range(len(rows)):
        pivot = np.abs(rows[index]).argmax()
        rows[index] /= rows[index, pivot]
        others = np.arange(len(rows)) != index
        rows[others] -= np.outer(rows[others, pivot], rows[index])
    rows[np.abs(rows) < 0.03] = 0
    return rows[np.count_nonzero(rows, axis=1).argmin()]


def _inseparable(fit: Fit) -> list[str]:
    """The user's constants that are hardly determined, and mostly because of other parameters."""
    size, phases = fit.size, fit.problem.space.phases
    errors = np.sqrt(fit.estimate.covariance.diagonal()[:size])
    design = fit.estimate.filtered.triangle[:, :size]
    alone = 1 / (np.linalg.norm(design, axis=0) + 1e-300)
    sizes = np.array([np.pi if key in phases else abs(value) for key, value in fit.values.items()])
    vague = ((errors > 30 * alone) | (alone > 3 * errors)) & (errors > sizes / 2)
    if fit.constants and fit.problem.hidden.any():
        # The priors of its first value and of its process noise would hold a hidden state's scale.
        usual = fit.system.observation
        wider = usual._replace(start=_WIDER**2 * usual.start, restart=_WIDER**2 * usual.restart)
        wide = replace(fit.system, observation=wider)
        noise = fit.point.noise._replace(process=fit.point.noise.process * ~fit.problem.hidden)
        design = wide.filter(fit.point._replace(noise=noise))[0].forwards()[0].triangle[:, :size]
        anchored = np.vstack([np.nan_to_num(design * (sizes + errors)), np.eye(size) / _WIDER])
        vague |= (sizes + errors) * np.linalg.norm(np.linalg.pinv(anchored), axis=1) > sizes / 2
    return [c.name for c in itertools.compress(fit.constants, vague[len(fit.terms) :]) if c.name]


def _twin(fit: Fit, ties: Iterable[Fit]) -> str | None:
    """Constants far from the fit's that other starts led to, and that fit as well."""
    if fit.terms or fit.problem.sensor:
        return None
    errors = np.sqrt(fit.estimate.covariance.diagonal() * fit.correlation)

    def field(other: Fit) -> np.ndarray:
        entries = (entry for _, entry in fit.problem.space.offset)
        return np.array(evaluate(entries, fit.probes | other.numbers, np))

    for tie in ties:
        # The sign of a hidden state, or a whole turn of a phase, makes no other solution.
        moved = [
            symbol
            for (symbol, value), error in zip(fit.values.items(), errors, strict=False)
            if abs(abs(tie.values[symbol]) - abs(value)) > _APART * error + 0.05 * abs(value)
        ]
        if moved and ((field(fit) - field(tie)).std(1) > 0.05 * field(fit).std(1)).any():
            return ", ".join(f"{symbol} = {tie.values[symbol]:.3g}" for symbol in moved)
    return None
