"""`identify` behind the interface of scikit-learn, which need not be installed."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from .identify import identify
from .io.arrays import as_names, as_numbers
from .io.frames import frame_columns, is_frame
from .io.inputs import name_inputs
from .numerics.errors import DataError
from .report.report import Report


@dataclass(eq=False)
class Estimator:
    """The options of `identify`, as parameters. After `fit`, `report_` holds the result.

    The times stand where scikit-learn has `y`, so that cross-validation splits them with the rows:
    `cross_val_score(Estimator(), xs, ts)`. `step` serves where no times are given.
    """

    step: float | None = None
    names: Any = None
    time: str | None = None
    run: Any = None
    inputs: Any = None
    hold: bool | None = None
    order: int = 1
    invariant: Any = None
    decreasing: Any = None
    equations: Any = None
    constants: Any = None
    start: Any = None
    degree: int | None = None
    terms: Any = ()
    seed: int = 0
    structure: Any = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **parameters: Any) -> Self:
        """Change parameters for the next `fit`."""
        if unknown := sorted(parameters.keys() - self.get_params().keys()):
            raise DataError(f"{unknown[0]!r} is none of the parameters, {list(self.get_params())}")
        vars(self).update(parameters)
        return self

    def fit(self, x: Any, t: Any = None, u: Any = None) -> Self:
        """Identify a model from the states `x` at the times `t`, under the inputs `u`."""
        self.report_ = self._identify(x, t, u)
        return self

    def predict(self, x: Any, u: Any = None) -> Any:
        """The derivative at each row of `x`, which holds every state, velocities included.

        A list of runs gives a list.
        """
        if isinstance(x, list) and x and (is_frame(x[0]) or np.ndim(x[0]) == 2):
            each = u if isinstance(u, list) else [u] * len(x)
            return [self.predict(*run) for run in zip(x, each, strict=True)]
        model = self._report().model
        columns = self._columns(x) | name_inputs(u)
        variables = (*model.states, *model.inputs)
        if lacking := [name for name in variables if name not in columns]:
            raise DataError(f"predict needs a value of {lacking[0]!r} for each row")
        table = np.column_stack([as_numbers(columns[name], name) for name in variables])
        numeric = model.with_parameters(np.asarray(model.parameters))
        return np.asarray(numeric(*np.hsplit(table, [len(model.states)])))

    def score(self, x: Any, t: Any = None, u: Any = None) -> float:
        """The forecast skill, an R², of the fitted equations on these data. Nothing is refitted."""
        report = self._report()
        velocities, forms = report._experiment.velocities, report.to_sympy()
        # A hidden position is declared by its own equation, which gives its acceleration.
        positions = {velocity: position for position, velocity in velocities.items()}
        equations = {positions.get(x, x): form for x, form in forms.items() if x not in velocities}
        known = ("structure", "invariant", "decreasing", "constants", "start", "degree")
        frozen = dict.fromkeys(known) | {"equations": equations, "terms": ()}
        return self._identify(x, t, u, hold=report._experiment.trajectory.hold, **frozen).skill

    def _identify(self, x: Any, t: Any, u: Any, **changes: Any) -> Report:
        options = self.get_params() | changes
        step = options.pop("step")
        options["inputs"] = name_inputs(self.inputs) | name_inputs(u)
        return identify(x, step if t is None else t, **options)

    def _report(self) -> Report:
        if not hasattr(self, "report_"):
            raise DataError("the estimator has not been fitted; call fit first")
        return self.report_

    def _columns(self, x: object) -> dict[str, np.ndarray]:
        if is_frame(x) or isinstance(x, Mapping):
            return dict(frame_columns(x))
        states, table = self._report().states, as_numbers(x, "x")
        if table.ndim == 1 and len(states) in (1, table.size):
            table = table.reshape(-1, len(states))
        for names in (as_names(self.names or (), "names"), states):
            if table.ndim == 2 and table.shape[1] == len(names):
                return dict(zip(names, table.T, strict=True))
        raise DataError(f"x needs a column for each of {list(states)}, not shape {table.shape}")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))
