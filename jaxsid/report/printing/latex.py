"""A report's equations as LaTeX, in which every name stays text."""

import re

import sympy
from sympy.printing.latex import LatexPrinter, greek_letters_set

from ..summary import Summary
from .digits import RoundedTerm, rounded_terms
from .notation import INNER_DIGITS, left_sides, rounded
from .terminal import printable

TERMS_PER_LINE = 4

# Each is set outside \text, where LaTeX, MathJax and KaTeX agree on it.
_SPECIAL = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\backslash{}",
    "^": r"\hat{\ }",
    "~": r"{\sim}",
    "<": r"{<}",
    ">": r"{>}",
}


def to_latex(summary: Summary, errors: bool = False) -> str:
    """The equations as an `aligned` environment, with or without their standard errors."""
    lines, velocities = [], summary._experiment.velocities
    for state, order, terms in left_sides(summary._expansion.terms, velocities):
        pieces, own = [], velocities[state] if order == 2 else state
        for index, term in enumerate(rounded_terms(summary._expansion, own, terms)):
            turn = r"\\ &\quad " if index and index % TERMS_PER_LINE == 0 else ""
            sign = "- " if term.negative else "+ " if index else ""
            pieces.append(turn + sign + _term(term, errors))
        lines.append("{" + _name(state) + "}" + "'" * order + " &= " + (" ".join(pieces) or "0"))
        if order == 2:
            lines.append(f"{_name(velocities[state])} &= {{{_name(state)}}}'")
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _term(term: RoundedTerm, errors: bool) -> str:
    number = _number(rf"({term.number} \pm {term.error})" if errors and term.error else term.number)
    if term.factor == 1:
        return number
    factor = _Printer(INNER_DIGITS + term.inner).doprint(term.factor)
    factor = rf"\left({factor}\right)" if term.factor.is_Add else factor
    return factor if number == "1" else rf"{number}\,{factor}"


def _number(text: str) -> str:
    return re.sub(r"e([-+]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", text)


def _name(name: str) -> str:
    stem = re.fullmatch(r"([A-Za-z]+)(?:_([A-Za-z]|\d+)|(\d+))?", name, re.ASCII)
    if stem and (len(stem[1]) == 1 or stem[1] in greek_letters_set):
        return sympy.latex(sympy.Symbol(name))
    pieces = re.split(f"([{re.escape(''.join(_SPECIAL))}])", printable(name))
    return "".join(_SPECIAL.get(piece) or rf"\text{{{piece}}}" for piece in pieces if piece)


class _Printer(LatexPrinter):
    def __init__(self, digits: int) -> None:
        super().__init__({"mul_symbol": r"\,"})
        self.digits = digits

    def _print_Symbol(self, expr: sympy.Symbol, style: str = "plain") -> str:
        return _name(expr.name)

    def _print_Float(self, expr: sympy.Float) -> str:
        return _number(rounded(float(expr), self.digits))
