"""Example systems, each an `Equations` model that knows its invariants."""

from ..models.equations import Equations


def lotka_volterra(a: float = 1.0, b: float = 1.0, c: float = 1.0, d: float = 1.0) -> Equations:
    """Prey x and predators y."""
    rates, invariant = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}, "c*log(x) + a*log(y) - d*x - b*y"
    return Equations(rates, {"a": a, "b": b, "c": c, "d": d}, invariants=[invariant])


def lotka_volterra_3d() -> Equations:
    """Three species, as in section 7.1 of De Vuyst and Villon (2019)."""
    rates = {"x": "x*(2 - y - z)", "y": "y*(x - z)", "z": "z*(x + y - 2)"}
    return Equations(rates, invariants=["log(x*y*z) - x - y - z", "log(x*z/y)"])


def lorenz(sigma: float = 10.0, rho: float = 28.0, beta: float = 8 / 3) -> Equations:
    """Convection in a layer of fluid; chaotic at the defaults."""
    rates = {"x": "sigma*(y - x)", "y": "x*(rho - z) - y", "z": "x*y - beta*z"}
    return Equations(rates, {"sigma": sigma, "rho": rho, "beta": beta})


def rossler(a: float = 0.2, b: float = 0.2, c: float = 5.7) -> Equations:
    """A spiral that folds; its period doubles as c rises."""
    rates = {"x": "-y - z", "y": "x + a*y", "z": "b + z*(x - c)"}
    return Equations(rates, {"a": a, "b": b, "c": c})


def rigid_body(i1: float = 2.0, i2: float = 1.0, i3: float = 2 / 3) -> Equations:
    """Euler's equations for the angular momentum of a free body with these moments of inertia."""
    rates = {"x": "(1/i3 - 1/i2)*y*z", "y": "(1/i1 - 1/i3)*x*z", "z": "(1/i2 - 1/i1)*x*y"}
    invariants = ["(x**2/i1 + y**2/i2 + z**2/i3)/2", "x**2 + y**2 + z**2"]
    return Equations(rates, {"i1": i1, "i2": i2, "i3": i3}, invariants=invariants)


def pendulum(gravity: float = 1.0) -> Equations:
    """The angle x and the velocity y, without friction. `gravity` is g over the length."""
    rates, energy = {"x": "y", "y": "-gravity*sin(x)"}, "y**2/2 - gravity*cos(x)"
    return Equations(rates, {"gravity": gravity}, invariants=[energy])
