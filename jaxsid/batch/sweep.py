"""Records through the kernel, block by block, so that the memory in use does not grow with them."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from ..data.experiment import Experiment
from ..numerics.batches import Devices, default_chunk, map_members
from ..numerics.errors import DataError
from ..search.problem import Problem
from .candidates import Candidates
from .choice import Terms, choose
from .kernel import Answer, Task, search_one
from .outcome import Fitted, Outcome, outcome_of

# The numbers in one device's block of records, and in the regressions that choose shared terms.
_BLOCK, _POOLED = 2**18, 2**24
# Records whose lengths are within this factor are padded to share a compilation.
_SPAN = 4
_PASSES = 6
_UNDEFINED = (
    "the fit is not finite: a term is undefined on these data, or overflows; check the terms and "
    "the units"
)

Records = Mapping[int, Experiment]
# The terms of a whole batch, and the confidence in each.
Shared = tuple[Terms, Float[np.ndarray, " terms"]]


@dataclass(frozen=True)
class Sweep:
    """The search of many records. A record that fails has a message in place of its outcome."""

    candidates: Candidates
    chunk: int | None
    devices: Devices
    progress: Callable[[str], None]

    def each(self, records: Records, shared: Shared | None) -> dict[int, Outcome | str]:
        """With its own terms for each record, or with the `shared` ones."""
        (given, confidence), outcomes = shared or (None, None), {}
        for index, found in self._fits(records, given, "fitting"):
            failed = isinstance(found, str)
            outcomes[index] = found if failed else outcome_of(self.candidates, found, confidence)
        return outcomes

    def shared_terms(self, records: Records) -> Shared | None:
        """The terms of least total score. None if every fit fails.

        Each pass refits the records with the best terms so far, and chooses again around that.
        """
        size, given = len(self.candidates.terms), None
        sample = dict([*records.items()][:: 1 + len(records) * size**2 // _POOLED])
        for turn in itertools.count(1):
            fits = self._fits(sample, given, f"choosing terms, pass {turn}")
            if not (parts := [_pooled(fit) for _, fit in fits if not isinstance(fit, str)]):
                return None
            triangles, paces, prices, kept = zip(*parts, strict=True)
            # The terms are paid for once, at the prices of the record that finds them cheapest.
            cheapest = min(prices, key=lambda each: np.fmin(each.own, 100).sum())
            present = np.mean(kept, 0) > 0.5 if given is None else given
            found = choose(np.array(triangles), np.array(paces), cheapest, present)
            best, confidence = jax.device_get(found)
            if given is not None and ((best == given).all() or turn == _PASSES):
                return given, confidence
            given = best

    def _fits(
        self, records: Records, given: Terms | None, stage: str
    ) -> Iterator[tuple[int, Fitted | str]]:
        candidates, done, size = self.candidates, 0, len(self.candidates.terms)
        terms = np.zeros(size, bool) if given is None else given
        shared = candidates.field, candidates.prior, terms, np.array(given is not None)
        for nodes, indices in _by_length(records):
            entries = (nodes * len(candidates.space.states) + size) * (size + 8)
            chunk = default_chunk(entries, iterative=True) if self.chunk is None else self.chunk
            # A block's size does not follow the batch's, so that another batch compiles nothing.
            width = max(min(_BLOCK // entries, 16), min(chunk, len(indices)), 1)
            width *= len(self.devices or jax.devices())
            for first in range(0, len(indices), width):
                self.progress(f"{stage}: {done + first:,} of {len(records):,} records")
                block = {}
                for index in indices[first : first + width]:
                    try:
                        start = candidates.start(records[index])
                        block[index] = candidates.task(start, nodes), start.problem
                    except DataError as error:
                        yield index, str(error)
                if tasks := [task for task, _ in block.values()]:
                    answers = self._block(tasks + tasks[:1] * (width - len(tasks)), shared, chunk)
                    yield from zip(block, map(_checked, block.values(), answers), strict=True)
            done += len(indices)

    def _block(self, tasks: list[Task], shared: tuple, chunk: int) -> Iterator[Answer]:
        stacked = jax.tree.map(lambda *leaves: np.array(leaves), *tasks)
        answers = map_members(search_one, stacked, shared, chunk, self.devices, quick=True)
        leaves, form = jax.tree.flatten(jax.device_get(answers))
        return map(form.unflatten, zip(*leaves, strict=True))


def _checked(record: tuple[Task, Problem], answer: Answer) -> Fitted | str:
    finite = np.isfinite(answer.objective + answer.remaining + answer.triangle).all()
    return Fitted(*record, answer) if finite else _UNDEFINED


def _pooled(fit: Fitted) -> tuple:
    return fit.answer.triangle, fit.answer.paces, fit.task.prices, fit.answer.point.parameters != 0


def _by_length(records: Records) -> Iterator[tuple[int, list[int]]]:
    """The records in groups, each with the number of nodes to which it is padded."""
    lengths = {index: len(record.trajectory.ts) for index, record in records.items()}
    while lengths:
        longest = max(lengths.values())
        group = [i for i, length in lengths.items() if _SPAN * length >= longest or longest < 256]
        yield longest + -longest % 8, group
        lengths = {index: lengths[index] for index in sorted(lengths.keys() - group)}
