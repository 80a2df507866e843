"""A whole report as JSON: the data, the chosen model and its rivals."""

from collections.abc import Iterable
from typing import Any

from ..data.experiment import Experiment, host_record, joined
from ..formulas.parse import parse
from ..models.equations import Equations
from ..search.finding import Alternative, Explanation, Finding
from .arguments import Source
from .arrays import check_times
from .json_model import decode_equations, encode_model
from .json_values import array, texts, typed
from .tables.dates import SECONDS, Calendar


def encode_report(finding: Finding, experiment: Experiment, source: Source) -> dict[str, Any]:
    """The fields of each record, under their own names."""

    def encoded(one: Explanation) -> dict[str, Any]:
        others = [each._asdict() | {"model": encode_model(each.model)} for each in one.alternatives]
        return vars(one) | {"model": encode_model(one.model), "alternatives": others}

    return {
        "chosen": encoded(finding.chosen),
        "rivals": [*map(encoded, finding.rivals)],
        "experiment": {
            "runs": [{"ts": run.ts, "xs": run.xs, "us": run.us} for run in experiment.runs],
            "states": experiment.states,
            "inputs": experiment.inputs,
            "velocities": experiment.velocities,
            "hold": experiment.trajectory.hold,
        },
        "source": vars(source),
    }


def decode_report(fields: dict[str, Any]) -> tuple[Finding, Experiment, Source]:
    """The records again, with every name, shape and index checked against the others."""
    experiment = _experiment(fields["experiment"])
    chosen, *rivals = (_explanation(x, experiment) for x in [fields["chosen"], *fields["rivals"]])
    return Finding(chosen, tuple(rivals)), experiment, _source(fields["source"], experiment)


def _source(fields: dict[str, Any], experiment: Experiment) -> Source:
    clocks, calendar = _among(fields["clocks"], experiment.inputs), fields["calendar"]
    if calendar is not None:
        unit, origin = calendar
        calendar = Calendar(_among([unit], SECONDS)[0], float(array(origin, finite=True)))
    return Source(typed(fields["time"], str), clocks, texts(fields["notes"]), calendar)


def _among(names: Any, known: Iterable[str]) -> tuple[str, ...]:
    if unknown := set(texts(names)).difference(known):
        raise ValueError(f"the name {min(unknown)!r} is unknown")
    return tuple(names)


def _experiment(fields: dict[str, Any]) -> Experiment:
    states, inputs, runs = texts(fields["states"]), texts(fields["inputs"]), []
    for run in fields["runs"]:
        samples = len(run["ts"])
        ts, us = array(run["ts"], samples), array(run["us"], samples, len(inputs), finite=True)
        check_times(ts)
        runs.append(host_record(ts, array(run["xs"], samples, len(states)), us))
    if not states or min((len(run.ts) for run in runs), default=0) < 2:
        raise ValueError("it holds no measurements")
    velocities = typed(fields["velocities"], dict)
    _among([*velocities, *velocities.values()], states)
    return Experiment(joined(runs, typed(fields["hold"], bool)), states, inputs, velocities)


def _model(fields: dict[str, Any], experiment: Experiment) -> Equations:
    model = decode_equations(fields)
    if (model.states, model.inputs) != (experiment.states, experiment.inputs):
        raise ValueError("a model's variables are not those of the data")
    return model


def _alternatives(listed: Any, experiment: Experiment) -> tuple[Alternative, ...]:
    found = []
    for fields in typed(listed, list):
        model = _model(fields["model"], experiment)
        covariance = array(fields["covariance"], len(model.names), len(model.names))
        found.append(Alternative(float(array(fields["weight"])), model, covariance))
    if not all(one.weight > 0 for one in found) or sum(one.weight for one in found) > 1:
        raise ValueError("the weights of its models are no probabilities")
    return tuple(found)


def _explanation(fields: dict[str, Any], experiment: Experiment) -> Explanation:
    model = _model(fields["model"], experiment)
    dim, count = len(model.states), len(model.names)
    joint = dim + count
    shapes = {"covariance": (count, count), "end_covariance": (joint, joint)}
    shapes |= dict.fromkeys(["noise", "relative_noise", "process_noise"], (dim,))
    facts: dict[str, Any] = {key: array(fields[key], *shape) for key, shape in shapes.items()}
    facts |= {key: float(array(fields[key])) for key in ("skill", "horizon", "score")}
    facts |= {key: _among(fields[key], model.names) for key in ("named", "dissipative")}
    for key in ("states", "state_errors"):
        pairs = zip(fields[key], experiment.runs, strict=True)
        facts[key] = tuple(array(values, *run.xs.shape) for values, run in pairs)
    facts["outliers"] = tuple(tuple(typed(i, int) for i in place) for place in fields["outliers"])
    for run, row, column in facts["outliers"]:
        if min(run, row, column) < 0 or row >= len(experiment.runs[run].ts) or column >= dim:
            raise ValueError("an outlier lies outside the data")
    names = [*model.states, *model.names]
    return Explanation(
        model=model,
        confidence=array(fields["confidence"], count).clip(0, 1),
        size=typed(fields["size"], int),
        warnings={kind: typed(advice, str) for kind, advice in fields["warnings"].items()},
        discovered=tuple(parse(text, names) for text in texts(fields["discovered"])),
        **facts,
        # Format version 1 has neither.
        notes=texts(fields.get("notes", [])),
        alternatives=_alternatives(fields.get("alternatives", []), experiment),
    )
