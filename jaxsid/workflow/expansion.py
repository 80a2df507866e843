"""The terms of a fitted model, and how sure each is."""

from functools import cached_property
from typing import Any

import numpy as np
import sympy

from ..search.finding import Explanation
from .terms import Expander, Term


class Expansion:
    """The equations of one explanation, multiplied out."""

    def __init__(self, explanation: Explanation) -> None:
        self.explanation, model = explanation, explanation.model
        self.expander = Expander(model.constants)
        self.forms: dict[str, Any] = dict(zip(model.states, model.expressions, strict=True))
        self.terms = {state: self.expander.terms(form) for state, form in self.forms.items()}

    @cached_property
    def parts(self) -> dict[str, dict[str, list[Term]]]:
        """The terms of the conservative and of the dissipative part."""
        frictionless = {sympy.Symbol(name): sympy.S.Zero for name in self.explanation.dissipative}
        parts = {"conservative": {}, "dissipative": {}}
        for state, whole in self.forms.items():
            kept = whole.xreplace(frictionless)
            parts["conservative"][state] = self.expander.terms(kept)
            parts["dissipative"][state] = self.expander.terms(whole - kept)
        return parts

    @cached_property
    def parameter_errors(self) -> dict[str, float]:
        """The standard error of each parameter."""
        variances = np.maximum(np.diag(self.explanation.covariance), 0)
        return dict(zip(self.explanation.model.names, np.sqrt(variances).tolist(), strict=True))

    def error(self, term: Term) -> float:
        """The standard error of a term's coefficient, by the delta method."""
        # An infinite variance elsewhere must not turn into 0 · inf here.
        used = np.flatnonzero(term.gradient)
        slope, covariance = term.gradient[used], self.explanation.covariance[np.ix_(used, used)]
        with np.errstate(invalid="ignore"):
            return float(np.sqrt(np.maximum(slope @ covariance @ slope, 0)))

    def belief(self, term: Term) -> float:
        """The confidence in the least certain parameter of a term's coefficient."""
        return float(np.fmin.reduce(self.explanation.confidence[term.gradient != 0], initial=1.0))
