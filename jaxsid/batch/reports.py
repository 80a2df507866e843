"""What `identify_many` returns: a report for each record on demand, and one table of them all."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn, overload

import jax
import numpy as np

from ..identify import one_thread
from ..io.output import FilePath, check_replaceable, written
from ..io.subdivision import at_samples
from ..likelihood.noise import Signal
from ..numerics.compilation import on_host
from ..numerics.errors import DataError
from ..report.explain import explain
from ..report.printing.terminal import as_text, printable
from ..report.report import Report
from ..search.finding import Finding
from ..search.posterior import Member, Posterior, neighbours, posterior_of
from ..search.score import Values, fit_terms
from ..search.stepwise import Pool
from ..search.survey.sieve import survey
from ..search.survey.subsets import Offer
from .candidates import Candidates, resized, suspects
from .outcome import CAUSES, Outcome
from .reading import Entry

if TYPE_CHECKING:
    from pandas import DataFrame

_SHARED = "The terms are those that the whole batch has chosen."


class Failure:
    """Stands for the report of a record that could not be fitted. It is false, and prints why."""

    def __init__(self, label: Any, cause: str) -> None:
        self.warnings = {"failed": cause}
        self._message = printable(f"Record {label} failed: {cause}")

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return self._message

    def __getattr__(self, name: str) -> NoReturn:
        public = hasattr(Report, name) and not name.startswith("_")
        raise DataError(self._message) if public else AttributeError(name)


class Reports(Sequence[Report]):
    """A `Report` for each record, in the order of `labels`, made when it is asked for."""

    def __init__(
        self,
        labels: list[Any],
        found: list[tuple[Entry, Outcome] | str],
        candidates: Candidates,
        shared: bool,
    ) -> None:
        self.labels, self._found, self._candidates, self._shared = labels, found, candidates, shared
        self._report = functools.lru_cache(32)(self._report)

    def __len__(self) -> int:
        return len(self._found)

    @overload
    def __getitem__(self, index: int) -> Report: ...
    @overload
    def __getitem__(self, index: slice) -> list[Report]: ...
    def __getitem__(self, index: int | slice) -> Any:
        places = range(len(self))[index]
        return [*map(self._report, places)] if isinstance(places, range) else self._report(places)

    def __repr__(self) -> str:
        table = self.to_dataframe()
        fitted, names = np.asarray(table["error"] == ""), self._candidates.summands.names
        values = np.asarray(table.reindex(columns=names, fill_value=0))
        models = Counter(map(tuple, values[fitted] != 0))
        warned, failed = (table["warnings"][fitted] != "").sum(), (~fitted).sum()
        lines = [f"{len(table):,} records: {warned:,} with warnings, {failed:,} failed."]
        for flags, count in models.most_common(5):
            lines.append(f"{count:7,}  {', '.join(np.compress(flags, names)) or 'no terms'}")
        return printable("\n".join(lines))

    def to_dataframe(self) -> "DataFrame":
        """A row for each record, with the coefficient and standard error of every term in use."""
        import pandas as pd

        summands, states = self._candidates.summands, self._candidates.space.states
        names = [label for name in summands.names for label in (name, f"error of {name}")]
        names += [f"{kind}noise of {x}" for kind in ("", "relative ", "process ") for x in states]
        numbers, facts = np.full((len(self), len(names)), np.nan), []
        for row, found in zip(numbers, self._found, strict=True):
            if isinstance(found, str):
                facts.append((found, "failed", np.nan, np.nan))
                continue
            entry, (point, confidence, errors, _) = found
            keep, noise = point.parameters != 0, point.noise
            values = summands.offset + summands.slopes @ point.parameters
            measured = np.where(entry.experiment.trajectory.mask.any(0), noise.measurement, np.nan)
            row[:] = np.r_[np.c_[values, errors].ravel(), measured, noise.relative, noise.process]
            kinds = " ".join(sorted(found[1].warnings))
            facts.append(("", kinds, confidence[keep].min(initial=1), keep.sum()))
        in_use = np.nan_to_num(numbers[:, : 2 * len(summands.names) : 2]).any(0)
        shown = np.append(in_use.repeat(2), np.ones(3 * len(states), bool))
        table = pd.DataFrame(facts, columns=pd.Index(["error", "warnings", "confidence", "size"]))
        table = table.join(pd.DataFrame(numbers, columns=pd.Index(names)).loc[:, shown])
        return table.set_axis(pd.Index(self.labels, name="record", tupleize_cols=False))

    def to_csv(self, path: FilePath | None = None, *, overwrite: bool = False) -> str:
        """The table as CSV, which is also written to any `path`. No text in it is a formula."""

        def safe(cell: Any) -> Any:
            return as_text(cell) if isinstance(cell, str) else cell

        table = self.to_dataframe().rename(index=safe, columns=safe)
        text = table.assign(error=table["error"].map(safe)).to_csv(lineterminator="\n")
        if path is not None:
            if not overwrite:
                check_replaceable(path, None, "give overwrite=True")
            with written(path) as file:
                file.write(text.encode())
        return text

    def _report(self, index: int) -> Report | Failure:
        if isinstance(found := self._found[index], str):
            return Failure(self.labels[index], found)
        entry, outcome = found
        with jax.enable_x64(True), on_host(), one_thread(), np.errstate(all="ignore"):
            finding = self._finding(entry, outcome)
        finding = finding if entry.parts == 1 else at_samples(finding, entry.parts)
        source = replace(entry.source, notes=(*entry.source.notes, *[_SHARED] * self._shared))
        return Report(finding, entry.experiment, source)

    def _finding(self, entry: Entry, outcome: Outcome) -> Finding:
        """The batch's own fit, linearised once more, with the rivals and checks of `identify`."""
        candidates = self._candidates
        problem, _ = start = candidates.start(entry.divided)
        offered, point = candidates.priced(start)[0], resized(outcome.point, len(start.point.xs))
        kept = np.flatnonzero(point.parameters)
        values: Values = {offered[candidates.terms[k]]: point.parameters[k] for k in kept}
        noise = point.noise._replace(relative=r if np.any(r := point.noise.relative) else None)
        point = point._replace(noise=noise, signal=Signal(point.xs, *[0 * point.xs] * 3))
        fit = fit_terms(problem, values, point, steps=1)
        pool, warnings = Pool([fit]), outcome.warnings
        if not self._shared:
            pool.survey = survey(fit, [*map(Offer, offered.values())], fit.point, 1.0)
        # A rival may come out ahead. It is then shown as one, since the table has spoken.
        own, scored = Member.of(fit, fit.score()), posterior_of(pool).members
        members = [own, *(member for member in scored if {*member.terms} != {*fit.terms})]
        rivals = neighbours([(each, each.score()) for each in pool.fits[1:]], fit)
        finding = explain(Posterior(fit, fit, members, rivals), entry.knowledge, entry.source.time)
        chosen, checked = finding.chosen, dict(finding.chosen.warnings)
        confidence = np.minimum(chosen.confidence, outcome.confidence[kept])
        if pool.best.score() < fit.score() - Pool.doubt:
            warnings |= dict([CAUSES["rival"]])
        if self._shared:
            checked.pop("not-identifiable", None)
        aside = suspects(problem) & ("outliers" in outcome.causes)
        places = map(np.argwhere, entry.divided.by_run(aside))
        outliers = tuple((run, i, x) for run, each in enumerate(places) for i, x in each.tolist())
        facts = dict(confidence=confidence, warnings=warnings | checked, outliers=outliers)
        return replace(finding, chosen=replace(chosen, **facts))
