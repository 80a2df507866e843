"""A report as text for an 80-column terminal."""

import math
import re
import textwrap
from collections.abc import Mapping

import sympy
from rich.cells import cell_len

from ...formulas.expand import Summand
from ..summary import Summary
from .digits import RoundedTerm, constant_digits, quantity_digits, rounded_terms
from .notation import left_sides, quoted, readable, with_error
from .terminal import printable

WIDTH = 80
# A term is called doubtful below this confidence.
SURE = 0.99
# How many outliers, and how many of a rival's changes, are named.
NAMED = 4


def describe(summary: Summary, equations: bool = True) -> str:
    """The whole report, or all but its equations."""
    sections = [
        [_wrap(note) for note in summary._source.notes],
        _system(summary, summary._expansion.terms) if equations else [],
        _constants(summary) + _doubts(summary),
        _structure(summary),
        _noise(summary) + _skill(summary) + _outliers(summary),
        _rivals(summary),
        [_wrap(f"Warning ({kind}): {advice}") for kind, advice in summary.warnings.items()],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _wrap(text: str, indent: int = 2) -> str:
    def glued(name: re.Match[str]) -> str:
        # `printable` leaves no null, so nulls can keep a quoted name's words on one line.
        return name[1].replace(" ", "\0") + (" * " if name[2] else "")

    text = re.sub(r"(`[^`]*`)(\*(?=`))?", glued, printable(text))
    text = textwrap.fill(text, WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)
    return text.replace("\0", " ")


def _flow(head: str, pieces: list[str], indent: int = 2) -> str:
    """The pieces after `head`, with lines broken between them where they fit."""
    lines = [head]
    for piece in pieces:
        if cell_len(f"{lines[-1]} {piece}") <= WIDTH or (lines == [head] and len(head) <= indent):
            lines[-1] += " " + piece
        else:
            lines.append(" " * indent + piece)
    lines = [line.rstrip() if len(line) <= WIDTH else _wrap(line, indent + 2) for line in lines]
    return "\n".join(lines)


def _listing(title: str, items: list[str]) -> list[str]:
    return [_flow(f"{title}:", _commas(items))] if items else []


def _commas(items: list[str]) -> list[str]:
    return [item + "," for item in items[:-1]] + items[-1:]


def _system(summary: Summary, system: Mapping[str, list[Summand]], margin: str = "") -> list[str]:
    velocities = summary._experiment.velocities
    lines, joined = [], []
    for state, order, terms in left_sides(system, velocities):
        own = velocities[state] if order == 2 else state
        terms = rounded_terms(summary._expansion, own, terms)
        pieces = [("- " if term.negative else "+ ") + _term(term) for term in terms] or ["0"]
        pieces[0] = re.sub(r"^\+ |(?<=^-) ", "", pieces[0])
        head = margin + quoted(state) + "'" * order + " ="
        lines.append(_flow(head, pieces, min(cell_len(head) + 1, 20)))
        joined += [f"{quoted(own)} = {quoted(state)}'"] * (order == 2)
    return [*lines, _flow("where", _commas(joined))] if joined and not margin else lines


def _term(term: RoundedTerm) -> str:
    number = f"({term.number} ± {term.error})" if term.error else term.number
    if term.factor == 1:
        return number
    factor = readable(term.factor, term.inner)
    factor = f"({factor})" if term.factor.is_Add else factor
    if number == "1":
        return factor
    return number + (factor[1:] if factor.startswith("1/") else " " + factor)


def _constant(summary: Summary, name: str, extra: int) -> str:
    value, error = summary.model.constants[name], summary._expansion.parameter_errors[name]
    number, spread = with_error(value, error, extra)
    if error != 0:
        return f"{number} ± {spread}"
    bounded = value in summary.model.bounds[summary.model.names.index(name)]
    return f"{number} ({'at its bound' if bounded else 'fixed'})"


def _constants(summary: Summary) -> list[str]:
    terms = [term for terms in summary._expansion.terms.values() for term in terms]
    names = {*summary.constants, *(name for term in terms for name in term.inner)}
    extra = constant_digits(summary._expansion, sorted(names))
    named = [f"{quoted(name)} = {_constant(summary, name, extra)}" for name in summary.constants]
    lines, shown = _listing("Constants", named), set(summary.constants)
    for term in terms:
        inner = [_constant(summary, name, extra) for name in term.inner if name not in shown]
        lines += _listing(f"Inside {readable(term.factor)}", inner)
        shown.update(term.inner)
    return lines


def _placed_terms(summary: Summary) -> list[tuple[str, Summand]]:
    """Each term with words that place it, such as x*y in z'."""
    placed, velocities = [], summary._experiment.velocities
    for state, order, terms in left_sides(summary._expansion.terms, velocities):
        for term in terms:
            noun = "the constant" if term.factor == 1 else readable(term.factor)
            placed.append((f"{noun} in {quoted(state)}" + "'" * order, term))
    return placed


def _doubts(summary: Summary) -> list[str]:
    beliefs = [(place, summary._expansion.belief(term)) for place, term in _placed_terms(summary)]
    doubts = [f"{place} ({math.floor(100 * p)} % sure)" for place, p in beliefs if p < SURE]
    return _listing("Doubtful terms", doubts)


def _structure(summary: Summary) -> list[str]:
    lines = []
    for form in summary.model.invariants:
        origin = "found" if form in summary._chosen.discovered else "given"
        lines.append(_quantity(summary, f"Conserved ({origin}):", form))
    if summary.model.decreasing is not None:
        lines.append(_quantity(summary, "Never rises:", summary.model.decreasing))
        for kind, system in summary._expansion.parts.items():
            lines += [f"{kind.capitalize()} part:", *_system(summary, system, "  ")]
    return lines


def _quantity(summary: Summary, title: str, form: sympy.Expr) -> str:
    quantity = summary._expansion.expander.substitute(form)
    text = readable(quantity, quantity_digits(summary._expansion, form))
    return _flow(title, re.split(r" (?=[-+] )", text))


def _noise(summary: Summary) -> list[str]:
    measured = []
    for state, level in summary.noise.items():
        share = summary.relative_noise.get(state, 0)
        parts = [f"{level:.2g}"] * (level > 0 or not share) + [f"{100 * share:.2g} %"] * (share > 0)
        measured.append(f"{quoted(state)} {' and '.join(parts)}")
    process = [f"{quoted(x)} {sigma:.2g}" for x, sigma in summary.process_noise.items() if sigma]
    lines = _listing("Measurement noise", measured) + _listing("Process noise, per √time", process)
    return [*lines, *map(_wrap, summary._chosen.notes)]


def _r_squared(skill: float) -> str:
    """With enough digits to tell 0.9999 from 0.999."""
    if not -100 < skill < 1:
        return f"{skill:.3g}"
    return f"{skill:.{min(max(2, 1 - math.floor(math.log10(1 - skill))), 6)}f}"


def _skill(summary: Summary) -> list[str]:
    if math.isnan(summary.skill):
        return []
    time, calendar = summary._source.time, summary._source.calendar
    horizon = float(f"{summary.horizon:.3g}")
    ahead = f"{calendar.unit} ahead" if calendar else f"ahead in {quoted(time)}"
    return [_wrap(f"Forecast skill: R² = {_r_squared(summary.skill)}, {horizon:g} {ahead}")]


def _outliers(summary: Summary) -> list[str]:
    outliers, several = summary.outliers, len(summary._experiment.runs) > 1
    places = [f"{quoted(o.state)} at {o.time:.6g}" + f" in run {o.run}" * several for o in outliers]
    return _listing(f"Outliers set aside ({len(outliers)})", _first(places))


def _first(items: list[str]) -> list[str]:
    return items if len(items) <= NAMED + 1 else [*items[:NAMED], f"and {len(items) - NAMED} more"]


def _rivals(summary: Summary) -> list[str]:
    if not (rivals := summary.rivals):
        return []
    own = _forms(summary)
    lines = ["Rival models (a lower score is better):", "  size         R²      score  terms"]
    for one in sorted([summary, *rivals], key=lambda one: one.size):
        forms = _forms(one)
        changes = [f"+ {place}" for form, place in forms.items() if form not in own]
        changes += [f"- {place}" for form, place in own.items() if form not in forms]
        unchanged = "as above" if one is summary else "the same, constrained otherwise"
        changes = _first(changes) or [unchanged]
        score = one.score - summary.score
        score = f"{score:+.1f}" if abs(score) < 1e6 else f"{score:+.2g}"
        head = f"{one.size:6} {_r_squared(one.skill):>10} {score:>10} "
        indent = len(head) + 1 if len(head) + max(map(len, changes)) + 2 <= WIDTH else 8
        lines.append(_flow(head, _commas(changes), indent))
    return lines


def _forms(summary: Summary) -> dict[str, str]:
    """Each placed term, under a key that leaves out the fitted numbers inside it."""
    number = r"(?<![\w*])[\d.]+(?:e[-+]\d+)?"
    placed = _placed_terms(summary)
    return {re.sub(number, "", place) if term.inner else place: place for place, term in placed}
