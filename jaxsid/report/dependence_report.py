"""A table of dependence as text, JSON and a bar chart."""

import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, set_cell_size

from ..dependence.ranking import LEVEL, Ranking
from ..io.json_values import plain
from ..io.output import FilePath
from .printing.notation import quoted
from .printing.terminal import printable
from .printing.text import WIDTH

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURE = "minus the copula entropy, in nats"
# Longer names are listed under the table, and stand in it as numbers.
LONGEST_NAME = 30


@dataclass(frozen=True, repr=False)
class DependenceReport:
    """How strongly the derivative of each of `states` depends on each of `terms`."""

    states: tuple[str, ...]
    terms: tuple[str, ...]
    ranking: Ranking
    smoothed: bool
    corrected: bool
    notes: tuple[str, ...]

    @property
    def derivatives(self) -> list[str]:
        """The name of each derivative."""
        return [quoted(state) + "'" for state in self.states]

    @property
    def method(self) -> str:
        """Where the derivatives came from."""
        return "a smoothing spline" if self.smoothed else "forward differences"

    def __repr__(self) -> str:
        long = [name for name in (*self.terms, *self.derivatives) if len(name) > LONGEST_NAME]
        short = {name: f"[{number}]" for number, name in enumerate(long, 1)}
        heading = (
            f"Dependence of each derivative on each term: {MEASURE}"
            f"{'' if self.corrected else ', not corrected for edges'}. Larger is more dependent, "
            f"and 0 is independent. {self.ranking.rows:,} samples, by {self.method}."
        )
        footing = (
            f"* significant at {LEVEL * 100:g} % against circular shifts, each entry taken alone. "
            "A smooth or nearly periodic record scores well above 0 by chance, and a false term "
            "scores when it moves with a true one."
        )
        legend = [f"{mark} {name}" for name, mark in short.items()]
        above, below = [_wrapped(*self.notes), _wrapped(heading)], _wrapped(*legend, footing)
        return "\n\n".join(filter(None, [*above, *self._blocks(short), below]))

    def _blocks(self, short: dict[str, str]) -> list[str]:
        """A row for each term and a column for each derivative, in as many blocks as must be."""
        labels = ["", *(short.get(term, term) for term in self.terms)]
        widest = max(map(cell_len, labels))
        margin = [set_cell_size(label, widest) for label in labels]
        blocks = [margin]
        for i, name in enumerate(self.derivatives):
            entries = zip(self.ranking.dependence[i], self.ranking.significant[i], strict=True)
            cells = [short.get(name, name) + " "]
            cells += [f"{value:z.2f}{'*' if marked else ' '}" for value, marked in entries]
            width = max(map(cell_len, cells)) + 3
            if len(blocks[-1][0]) + width > WIDTH:
                blocks.append(margin)
            cells = [" " * (width - cell_len(cell)) + cell for cell in cells]
            blocks[-1] = [line + cell for line, cell in zip(blocks[-1], cells, strict=True)]
        return ["\n".join(line.rstrip() for line in block) for block in blocks]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. Each table is {state: {term: value}}."""

        def table(rows: Any) -> dict[str, dict[str, Any]]:
            by_term = (dict(zip(self.terms, row, strict=True)) for row in plain(rows))
            return dict(zip(self.states, by_term, strict=True))

        return {
            "measure": f"{MEASURE}; larger is more dependent",
            "derivative": "smoothed" if self.smoothed else "forward",
            "corrected": self.corrected,
            "samples": self.ranking.rows,
            "states": list(self.states),
            "terms": list(self.terms),
            "dependence": table(self.ranking.dependence),
            "p_value": table(self.ranking.p_value),
            "level": LEVEL,
            "significant": table(self.ranking.significant),
            "notes": list(self.notes),
        }

    def plot(self, path: FilePath | None = None) -> "Figure":
        """A bar chart for each derivative, also written to `path` if one is given."""
        from .plots.dependence import bar_chart

        subject = f"{MEASURE}; derivatives by {self.method}"
        return bar_chart(self.ranking, self.derivatives, self.terms, subject, path)


def _wrapped(*paragraphs: str) -> str:
    return "\n".join(textwrap.fill(printable(p), WIDTH, break_on_hyphens=False) for p in paragraphs)
