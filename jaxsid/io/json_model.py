"""Models of every structure as JSON: formulas as text, and coefficients as numbers."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..formulas.tracing import to_expression
from ..models.conservative import Conservative
from ..models.dictionary import AbstractDictionary, Dictionary, Formula
from ..models.dissipative import Dissipative, Metriplectic
from ..models.equations import Equations
from ..models.koopman import Koopman
from ..models.polynomial import Hermite, Legendre, Polynomial
from ..models.unstructured import Unstructured
from ..numerics.errors import DataError
from .json_values import array, texts, typed

# Each structure, with the fields that its constructor takes before the dictionary.
_STRUCTURES: dict[Any, tuple[str, ...]] = {
    Unstructured: (),
    Conservative: ("invariants",),
    Dissipative: ("potential",),
    Metriplectic: ("invariants", "entropy"),
}


def encode_model(model: Any) -> dict[str, Any]:
    """The kind of the model, and what its constructor needs."""
    kind = type(model)
    if kind is Koopman:
        arrays = {"generator": model.generator, "triangle": model.triangle}
        return {"kind": "Koopman", "dictionary": _encode_dictionary(model.dictionary)} | arrays
    if kind is not Equations and kind not in _STRUCTURES:
        raise DataError(
            f"cannot save a {kind.__name__}; give a report, Equations or one of the built-in "
            "structures, or store its arrays with equinox.tree_serialise_leaves"
        )
    if np.ndim(model.parameters) != 1:
        raise DataError("cannot save a batch of models; take one with jax.tree.map, and save that")
    if kind is Equations:
        return {
            "kind": "Equations",
            "equations": dict(zip(model.states, model.expressions, strict=True)),
            "inputs": model.inputs,
            "constants": model.constants,
            "bounds": dict(zip(model.names, model.bounds, strict=True)),
            "invariants": model.invariants,
            "decreasing": model.decreasing,
        }
    fields = {"kind": kind.__name__, "dictionary": _encode_dictionary(model.dictionary)}
    for name in _STRUCTURES[kind]:
        held = getattr(model, name)
        quantities = held if name == "invariants" else [held]
        fields[name] = [_encode_formula(one, model.dictionary.names) for one in quantities]
    return fields | {"coefficients": model.coefficients}


def decode_model(fields: dict[str, Any]) -> Any:
    """The model again. Its constructor checks the shapes."""
    if fields["kind"] == "Equations":
        return decode_equations(fields)
    if fields["kind"] == "Koopman":
        dictionary = _decode_dictionary(fields["dictionary"])
        size = dictionary.size
        generator = jnp.asarray(array(fields["generator"], size, size))
        triangle = jnp.asarray(array(fields["triangle"], 2 * size, 2 * size))
        return Koopman(dictionary, generator, triangle)
    kind = next((kind for kind in _STRUCTURES if kind.__name__ == fields["kind"]), None)
    if kind is None:
        raise ValueError(f"{fields['kind']!r:.40} is no kind of model")
    dictionary = _decode_dictionary(fields["dictionary"])
    quantities = [
        [_decode_formula(one, dictionary.dim) for one in fields[name]] for name in _STRUCTURES[kind]
    ]
    return kind(*quantities, dictionary, np.array(fields["coefficients"], dtype=float))


def decode_equations(fields: dict[str, Any]) -> Equations:
    """An `Equations` model, in float64."""
    return Equations(
        {state: typed(text, str) for state, text in fields["equations"].items()},
        _constants(fields),
        inputs=texts(fields["inputs"]),
        bounds={name: tuple(array(pair, 2)) for name, pair in fields["bounds"].items()},
        invariants=texts(fields["invariants"]),
        decreasing=None if fields["decreasing"] is None else typed(fields["decreasing"], str),
    )


def _constants(fields: dict[str, Any]) -> dict[str, float]:
    return {name: float(array(value, finite=True)) for name, value in fields["constants"].items()}


def _encode_formula(function: Any, variables: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(function, Formula):
        return {"formula": function.expression, "variables": function.variables}
    try:
        return {"formula": to_expression(function, variables), "variables": variables}
    except DataError as error:
        raise DataError(
            f"cannot save a model that holds a Python function with no formula ({error}); build "
            "it from text, or store its arrays with equinox.tree_serialise_leaves"
        ) from None


def _decode_formula(fields: dict[str, Any], dim: int) -> Formula:
    variables = texts(fields["variables"])
    if len(variables) != dim:
        raise ValueError(f"a formula has {len(variables)} variables in place of {dim}")
    return Formula(typed(fields["formula"], str), variables)


def _encode_dictionary(dictionary: Any) -> dict[str, Any]:
    kind = type(dictionary)
    fields = {"kind": kind.__name__, "names": dictionary.names, "inputs": dictionary.inputs}
    if kind in (Polynomial, Legendre, Hermite):
        own = ("degree",) if kind is Polynomial else ("degree", "centre", "scale")
        return fields | {name: getattr(dictionary, name) for name in own}
    if kind is not Dictionary:
        names, inputs = dictionary.names, dictionary.inputs
        return _encode_dictionary(Dictionary(dictionary.expressions, names=names, inputs=inputs))
    variables = dictionary.names + dictionary.inputs
    terms = [
        _encode_dictionary(entry)
        if isinstance(entry, AbstractDictionary)
        else _encode_formula(entry, variables)["formula"]
        for entry in dictionary.entries
    ]
    return fields | {"terms": terms, "constants": dictionary.constants}


def _decode_dictionary(fields: dict[str, Any]) -> AbstractDictionary:
    kind, names, inputs = fields["kind"], texts(fields["names"]), texts(fields["inputs"])
    if kind == "Polynomial":
        return Polynomial(len(names), fields["degree"], names=names, inputs=inputs)
    if kind in ("Legendre", "Hermite"):
        centre, scale = (jnp.asarray(array(fields[k], len(names))) for k in ("centre", "scale"))
        build = Legendre if kind == "Legendre" else Hermite
        family = build(centre, scale, fields["degree"], names=names)
        # Legendre takes the corners of its box, from which these would come back rounded.
        return eqx.tree_at(lambda one: (one.centre, one.scale), family, (centre, scale))
    if kind != "Dictionary":
        raise ValueError(f"{kind!r:.40} is no kind of dictionary")
    terms: Any = [t if isinstance(t, str) else _decode_dictionary(t) for t in fields["terms"]]
    return Dictionary(terms, names=names, inputs=inputs, constants=_constants(fields))
