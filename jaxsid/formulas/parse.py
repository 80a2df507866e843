"""Formulas in plain SymPy symbols, read from text and written back to it."""

import ast
import cmath
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import sympy

from ..numerics.errors import DataError
from .operations import FUNCTIONS, REWRITES, as_expression, real_form
from .substitution import stable_exp

_CALLS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in [*FUNCTIONS, *REWRITES]},
    **{name: function for function, name in FUNCTIONS.items()},
    "exp": stable_exp,
    "min": sympy.Min,
    "max": sympy.Max,
    "ln": sympy.log,
    "log10": lambda x: sympy.log(x, 10),
    "log2": lambda x: sympy.log(x, 2),
    "sqrt": lambda x: sympy.sqrt(x),
}

MAX_LENGTH = 100_000
MAX_NESTING = 60
MAX_EXPONENT = 400
_MAX_BITS = 2048

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def parse(
    text: str, names: Iterable[str], *, constants: bool = False, missing: sympy.Symbol | None = None
) -> sympy.Expr:
    """Read a formula in the variables `names`, without executing any of it.

    A name may hold any characters, and is written as it is or between backticks; one that looks
    like a number needs the backticks. With `constants`, an unknown name becomes a symbol. `...`
    becomes `missing`. Both `^` and `**` are powers.
    """
    if not isinstance(text, str):
        raise DataError(f"a formula must be text, such as 'x*y', not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise DataError(f"a formula may have {MAX_LENGTH} characters, and one has {len(text)}")
    reader = _Reader(tuple(names), constants, missing)
    try:
        tree = ast.parse(reader.to_python(text), mode="eval")
        expression = real_form(reader.build(tree.body, 0))
        if expression.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo, sympy.I):
            raise DataError("it is not a finite real number")
    except DataError as error:
        problem = str(error)
    except (RecursionError, MemoryError):
        problem = "it has too many terms, or is nested too deeply"
    except (SyntaxError, ValueError):
        problem = "check its brackets and operators, and write every product with *, as in 2*x"
    else:
        return expression
    shown = text if len(text) <= 80 else text[:77] + "..."
    raise DataError(f"cannot read the formula {shown!r}: {problem}")


class _Reader:
    """Swaps every name for a placeholder that Python accepts, then builds from the syntax tree."""

    def __init__(self, names: tuple[str, ...], constants: bool, missing: Any) -> None:
        self.names, self.constants, self.missing = names, constants, missing
        self.words: list[tuple[str, bool]] = []

    def to_python(self, text: str) -> str:
        ambiguous = re.compile(rf"[-+*/^(),.\s]*|-?{_NUMBER}")
        bare = [name for name in self.names if not ambiguous.fullmatch(name)]
        known = [
            re.escape(name) + (r"(?!\w)" if re.search(r"\w$", name) else "")
            for name in sorted(bare, key=len, reverse=True)
        ]
        word = "|".join([*known, r"[^\W\d]\w*"])
        pattern = (
            rf"`(?P<quoted>(?:[^`]|``)*)`|(?P<word>{word})"
            rf"|(?P<plain>\.\.\.|{_NUMBER}|\*\*|[-+*/^(),])|(?P<other>\S)"
        )
        return " ".join(self._token(match) for match in re.finditer(pattern, text))

    def _token(self, match: re.Match[str]) -> str:
        if match["other"]:
            raise DataError(f"{match['other']!r} has no meaning here; {self._known()}")
        if match["plain"]:
            return "**" if match["plain"] == "^" else match["plain"]
        quoted = match["word"] is None
        self.words.append((match["quoted"].replace("``", "`") if quoted else match["word"], quoted))
        return f"_{len(self.words) - 1}"

    def _known(self) -> str:
        return "the known names are " + (", ".join(map(repr, self.names)) or "none")

    def build(self, node: ast.expr, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise DataError(f"it is nested more than {MAX_NESTING} deep")
        match node:
            case ast.Constant(value=int() | float() as value):
                result = sympy.Integer(value) if isinstance(value, int) else sympy.Float(value)
            case ast.Constant() if self.missing is not None:
                result = self.missing
            case ast.Constant():
                raise DataError("'...' may stand only in an equation")
            case ast.Name(id=word):
                result = self._symbol(*self.words[int(word[1:])])
            case ast.UnaryOp(op=sign, operand=operand):
                result = self.build(operand, depth + 1) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(op=ast.Pow(), left=left, right=right):
                base, exponent = self.build(left, depth + 1), self.build(right, depth + 1)
                _check_exponent(exponent.as_coeff_Add()[0])
                result = base**exponent
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                result = sympy.Add(*self._chain(node, ast.Add, ast.Sub, operator.neg, depth))
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                result = sympy.Mul(*self._chain(node, ast.Mult, ast.Div, lambda x: 1 / x, depth))
            case ast.Call(func=ast.Name(id=word), args=arguments, keywords=[]):
                values = [self.build(argument, depth + 1) for argument in arguments]
                result = _call_named(self.words[int(word[1:])][0], values)
            case _:
                raise SyntaxError
        _check_magnitude(result)
        return result

    def _chain(self, node: Any, join: type, inverse: type, invert: Any, depth: int) -> list[Any]:
        """The operands of a + b − c + …, which Python nests as deeply as the sum is long."""
        operands = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, join | inverse):
            value = self.build(node.right, depth + 1)
            operands.append(invert(value) if isinstance(node.op, inverse) else value)
            node = node.left
        return [self.build(node, depth + 1), *reversed(operands)]

    def _symbol(self, name: str, quoted: bool) -> sympy.Expr:
        if name not in self.names:
            if name in ("pi", "π") and not quoted:
                return sympy.pi
            if not self.constants:
                raise DataError(f"{name!r} is unknown; {self._known()}")
        return sympy.Symbol(name)


def _call_named(name: str, arguments: list[Any]) -> Any:
    if name not in _CALLS:
        raise DataError(
            f"{name!r} is not a function; write a product with *, or use one of "
            + ", ".join(sorted({known.lower() for known in _CALLS} - {"re", "im"}))
        )
    if name == "exp" and arguments:
        # SymPy turns exp(n log b) into the exact power.
        for term in sympy.Add.make_args(arguments[0]):
            if term.has(sympy.log):
                _check_exponent(term.as_coeff_Mul()[0])
    try:
        if not arguments:
            raise TypeError
        return _CALLS[name](*arguments)
    except TypeError:
        raise DataError(f"{name} does not take {len(arguments)} arguments") from None


def _check_exponent(exponent: Any) -> None:
    if exponent.is_Number and exponent.is_finite and abs(exponent) > MAX_EXPONENT:
        raise DataError(f"an exponent may be at most {MAX_EXPONENT} in size")


def _check_magnitude(expression: Any) -> None:
    """Refuse a number or a power while it is still cheap, before it is raised again."""
    for factor in expression.args if expression.is_Mul else [expression]:
        if factor.is_Pow:
            _check_exponent(factor.exp)
        if factor.is_Rational and max(abs(factor.p), factor.q).bit_length() > _MAX_BITS:
            raise DataError("it holds a number that is out of range")
        if factor.is_number and not cmath.isfinite(complex(factor)):
            raise DataError("it holds a number that is not finite")


def to_text(expression: Any) -> str:
    """Text that `parse` reads back exactly. Names are quoted, so that none can be misread."""
    expression = as_expression(expression)
    if expression.is_Symbol:
        return "`" + expression.name.replace("`", "``") + "`"
    if expression.is_Number:
        return repr(float(expression)) if expression.is_Float else str(expression)
    if expression.is_NumberSymbol:
        # A variable may be called pi or E.
        return {sympy.pi: "acos(-1)", sympy.E: "exp(1)"}[expression]
    parts = [to_text(part) for part in expression.args]
    if expression.is_Add:
        return " + ".join(parts)
    if not (expression.is_Mul or expression.is_Pow):
        return f"{expression.func.__name__}({', '.join(parts)})"
    for index, part in enumerate(expression.args):
        tight = part.is_Symbol or part.is_Function or (part.is_Integer and part >= 0)
        if not (tight or (expression.is_Mul and not part.is_Add)):
            parts[index] = f"({parts[index]})"
    return ("*" if expression.is_Mul else "**").join(parts)
