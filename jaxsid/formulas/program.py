"""Formulas as data: a list of instructions that one compiled loop runs.

Tracing a formula makes fast code but costs a compilation. The search tries hundreds of formulas,
so it sends them here. Instruction i computes `weight · operation(A, B) + C` for a whole row of
points, from three earlier registers, and stores it in the next register.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import sympy
from jax import lax
from jaxtyping import Array, Float, Int

from .operations import BINARY, FUNCTIONS, OPERATIONS, operation

ZERO, ONE = 0, 1
_CODES = {name: code for code, name in enumerate(OPERATIONS)}


def _of_two_registers(name: str) -> Callable[[Array, Array], Array]:
    function = operation(name)
    return function if name in BINARY else lambda a, _: function(a)


class Program(NamedTuple):
    """Registers 0 and 1 hold those numbers, the variables follow, then one for each instruction."""

    # The operation, the registers A, B and C, and the parameter that multiplies the weight or −1.
    instructions: Int[Array, "room 5"]
    weights: Float[Array, " room"]
    length: Int[Array, ""]

    def bind(self, parameters: Float[Array, "parameters *points"]) -> Float[Array, "room *points"]:
        """Each instruction's weight. The parameters may differ from point to point."""
        table = jnp.concatenate([parameters, jnp.ones_like(parameters[:1])])
        return (table[self.instructions[:, 4]].T * self.weights).T

    def run(
        self, weights: Float[Array, "room *points"], variables: Float[Array, "variables points"]
    ) -> Float[Array, "registers points"]:
        """Every register, for the weights that `bind` gave."""
        first = 2 + len(variables)
        registers = jnp.zeros((first + len(weights), variables.shape[1]), variables.dtype)
        registers = registers.at[ONE].set(1).at[2:first].set(variables)
        operations = [_of_two_registers(name) for name in OPERATIONS]

        # No index is negative, and saying so spares each instruction the checks.
        row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
        store = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)

        def execute(index: Array, registers: Array) -> Array:
            code, a, b, c, _ = row(self.instructions, index)
            value = lax.switch(code, operations, row(registers, a), row(registers, b))
            return store(registers, row(weights, index) * value + row(registers, c), first + index)

        return lax.fori_loop(0, self.length, execute, registers)


class Assembler:
    """Writes a `Program`, computing each subexpression once.

    A symbol is one of `variables`, one of `parameters` (by its position there), or has a fixed
    value in `numbers`.
    """

    def __init__(
        self,
        variables: Sequence[sympy.Symbol],
        parameters: Mapping[sympy.Symbol, int],
        numbers: Mapping[sympy.Symbol, float],
    ) -> None:
        self._first = 2 + len(variables)
        self._parameters, self._numbers = parameters, numbers
        self._known: dict[Any, int] = {sympy.S.Zero: ZERO, sympy.S.One: ONE}
        self._known |= {symbol: 2 + index for index, symbol in enumerate(variables)}
        self._products: dict[tuple[int, int], int] = {}
        self._instructions: list[tuple[int, ...]] = []
        self._weights: list[float] = []

    def emit(
        self, name: str, a: int, b: int = ONE, c: int = ZERO, weight: float = 1, parameter: int = -1
    ) -> int:
        """The register of weight · parameter · name(a, b) + c."""
        self._instructions.append((_CODES[name], a, b, c, parameter))
        self._weights.append(weight)
        return self._first + len(self._weights) - 1

    def accumulate(self, total: int, expression: Any, parameter: int = -1) -> int:
        """The register of total + parameter · expression."""
        if expression is sympy.S.Zero:
            return total
        number, *rest = expression.args if expression.is_Mul else (sympy.S.One, expression)
        if not number.is_Number or len(rest) > 1:
            number, rest = 1, [expression]
        return self.emit("multiply", self.register(rest[0]), ONE, total, float(number), parameter)

    def register(self, expression: Any) -> int:
        """The register that holds the expression."""
        if (found := self._known.get(expression)) is None:
            found = self._known[expression] = self._translate(expression)
        return found

    def _translate(self, node: Any) -> int:
        if node.is_Symbol and node in self._parameters:
            return self.emit("multiply", ONE, parameter=self._parameters[node])
        if node.is_Atom:
            value = self._numbers[node] if node.is_Symbol else float(node)
            return self.emit("multiply", ONE, weight=value)
        if node.is_Add:
            total = self.register(node.args[0])
            for part in node.args[1:]:
                total = self.accumulate(total, part)
            return total
        if node.is_Pow and node.exp.is_Number and (twice := 2 * float(node.exp)).is_integer():
            base = self.register(node.base)
            root = self.emit("sqrt", base) if twice % 2 else ONE
            whole = self._multiply([root] + [base] * int(abs(twice) // 2))
            return whole if twice > 0 else self.emit("divide", ONE, whole)
        first, *others = (self.register(part) for part in node.args)
        if node.is_Mul:
            return self._multiply([first, *others])
        for other in others or [ONE]:
            first = self.emit("power" if node.is_Pow else FUNCTIONS[node.func], first, other)
        return first

    def _multiply(self, factors: list[int]) -> int:
        result, *others = sorted(factor for factor in factors if factor != ONE) or [ONE]
        for factor in others:
            if (result, factor) not in self._products:
                self._products[result, factor] = self.emit("multiply", result, factor)
            result = self._products[result, factor]
        return result

    def __len__(self) -> int:
        return len(self._weights)

    def program(self, least_room: int) -> Program:
        """The instructions so far, padded so that programs of like length share a compilation."""
        room, length = least_room, len(self)
        while room < length:
            room *= 4
        instructions, weights = np.zeros((room, 5), np.int32), np.zeros(room)
        instructions[:length] = np.reshape(self._instructions, (-1, 5))
        weights[:length] = self._weights
        return Program(instructions, weights, np.int32(length))  # type: ignore[arg-type]
