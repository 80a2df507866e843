"""The three suites that need no file."""

import numpy as np
import sympy
from dysts import flows
from dysts.systems import get_attractor_list

from .cases import Case


def chaotic():
    """Ten periods of each autonomous flow in `dysts` that is cubic at most, in 3 or 4 states."""
    cases = []
    for name in get_attractor_list("continuous_no_delay"):
        system = getattr(flows, name)()
        if len(system.ic) > 4 or system.unbounded_indices:
            continue
        names = list("xyzw"[: len(system.ic)])
        states, time = sympy.symbols(names), sympy.Symbol("t")
        try:
            field = [sympy.Poly(rate, *states) for rate in system.rhs(np.array(states), time)]
        except (TypeError, sympy.PolynomialError):
            # NumPy's functions refuse symbols, and `Poly` refuses the rest.
            continue
        if all(rate.total_degree() <= 3 and time not in rate.free_symbols for rate in field):
            rhs = [str(rate.as_expr()) for rate in field]
            cases.append(Case(name, names, rhs, [system.ic], 10 * system.period, 1000, degree=3))
    return cases


def written(name, rhs, starts, duration, invariants=(), samples=200):
    names = list("xyzw"[: len(starts[0])])
    return Case(name, names, rhs.split(";"), starts, duration, samples, invariants=invariants)


# fmt: off
_CONSERVATIVE = [
    ("predation", "1.2*x - 0.6*x*y; 0.4*x*y - 0.8*y", [[4, 2], [1, 1], [2.5, 2.6]], 10,
     ["0.4*x + 0.6*y - 0.8*log(x) - 1.2*log(y)"]),
    ("three-species-cycle", "x*y - x*z; y*z - x*y; x*z - y*z",
     [[2, 1, 0.4], [0.5, 0.6, 1.2], [1, 2.2, 1.5]], 8, ["x + y + z", "x*y*z"]),
    ("rigid-body", "y*z/3; -x*z; 2*x*y/3", [[1, 0.2, 0.6], [0.3, 0.8, 1.3], [-1, 1, 0.4]], 15,
     ["3*x**2 + y**2", "2*x**2 - z**2"]),
    ("pendulum", "y; -3*sin(x)", [[2.7, 0], [0, 1.6], [1, -2.2]], 8, ["y**2/2 - 3*cos(x)"]),
    ("stiffening-spring", "y; -x - 0.5*x**3", [[2, 0], [0, 1], [-1, 1.4]], 10,
     ["y**2/2 + x**2/2 + x**4/8"]),
    ("toda-oscillator", "y; 1 - exp(x)", [[1.8, 0], [0, 1], [-1, 1.5]], 12,
     ["y**2/2 + exp(x) - x"]),
]

_TEXTBOOK = [
    ("radiative-cooling", "0.3 - 0.02*x**4", [[4], [0.2]], 8),
    ("draining-tank", "0.25 - 0.6*sqrt(x)", [[9], [4]], 12),
    ("von-bertalanffy", "1.2*x**(2/3) - 0.5*x", [[0.2], [25]], 25),
    ("enzyme-elimination", "-1.8*x/(2.5 + x)", [[12], [5]], 12),
    ("dimerisation", "0.6 - 0.35*x**2 - 0.1*x", [[6], [0.1]], 5),
    ("ricker-growth", "2.4*x*exp(-0.3*x) - 0.6*x", [[0.1], [11]], 10),
    ("self-exciting-neuron", "-x + 2*tanh(x)", [[0.05], [4.5]], 8),
    ("rosenzweig-macarthur", "x*(1 - x/4) - x*y/(1 + x); 0.8*x*y/(1 + x) - 0.4*y",
     [[3, 0.5], [1, 2.5]], 50),
    ("leslie-gower", "x*(1 - 0.5*y); 0.6*y*(1 - y/x)", [[6, 0.5], [0.8, 3]], 15),
    ("rayleigh", "y; -x + 1.4*y - 0.5*y**3", [[0.2, 0], [3.5, 1]], 20),
    ("stuart-landau", "0.4*x - 2*y - x*(x**2 + y**2); 2*x + 0.4*y - y*(x**2 + y**2)",
     [[0.05, 0], [1.2, -0.8]], 14),
    ("morse-bond", "y; 2*exp(-2*x) - 2*exp(-x) - 0.08*y", [[2, 0], [-0.45, 0.5]], 25),
    ("projectile-with-drag", "-0.12*x*sqrt(x**2 + y**2); -9.8 - 0.12*y*sqrt(x**2 + y**2)",
     [[14, 14], [20, 3]], 3),
    ("toggle-switch", "4/(1 + y**2) - x; 3/(1 + x**2) - y", [[4.5, 5], [0.1, 1.2]], 12),
    ("chemostat", "0.3*(6 - x) - 1.8*x*y/(1.5 + x); 0.9*x*y/(1.5 + x) - 0.3*y",
     [[6, 0.1], [0.5, 4]], 20),
    ("swing-equation", "y; 0.6 - 1.5*sin(x) - 0.25*y", [[2.2, 0], [-0.8, 0.6]], 22),
    ("waning-immunity", "0.08*z - 0.9*x*y; 0.9*x*y - 0.25*y; 0.25*y - 0.08*z",
     [[0.99, 0.01, 0], [0.6, 0.3, 0.4]], 50),
    ("goodwin", "2/(1 + z**4) - 0.4*x; 0.6*x - 0.4*y; 0.6*y - 0.4*z",
     [[0.1, 0.1, 0.1], [2, 0.5, 2.5]], 30),
    ("viral-load", "1 - 0.1*x - 0.05*x*z; 0.05*x*z - 0.5*y; 4*y - 1.5*z",
     [[10, 0, 0.1], [5, 2, 1]], 30),
    ("food-chain", "x*(1.2 - 0.2*x - 0.6*y); y*(0.5*x - 0.4 - 0.5*z); z*(0.4*y - 0.35)",
     [[1, 2, 0.5], [4, 0.5, 2]], 30),
]
# fmt: on


def conservative():
    return [written(*entry, samples=100) for entry in _CONSERVATIVE]


def textbook():
    return [written(*entry) for entry in _TEXTBOOK]
