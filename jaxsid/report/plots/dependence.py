"""The bar chart of a table of dependence."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ...dependence.ranking import LEVEL, Ranking
from ...io.output import FilePath
from .picture import delivered

MAX_PANELS, MAX_BARS, PANELS_ACROSS = 12, 20, 3
STYLES: dict[bool, dict[str, Any]] = {
    True: dict(facecolor="C0", edgecolor="C0", label=f"significant at {LEVEL * 100:g} %"),
    False: dict(facecolor="white", edgecolor="0.45", label="not significant"),
}


def bar_chart(
    ranking: Ranking, titles: Sequence[str], terms: Sequence[str], note: str, path: FilePath | None
) -> Figure:
    """A panel for each derivative. Of many terms, each panel shows its strongest."""
    panels, bars = min(len(titles), MAX_PANELS), min(len(terms), MAX_BARS)
    across = min(panels, PANELS_ACROSS)
    down = -(-panels // across)
    size = (max(7, 3.6 * across), 1.1 + down * (0.9 + 0.28 * bars))
    figure = plt.figure(figsize=size, layout="constrained")
    for row in range(panels):
        axes = figure.add_subplot(down, across, row + 1, sharex=figure.axes[0] if row else None)
        strongest = sorted(map(int, np.argsort(-ranking.dependence[row])[:bars]))
        for place, term in enumerate(strongest):
            style = STYLES[bool(ranking.significant[row, term])]
            axes.barh(place, ranking.dependence[row, term], **style)
        axes.set_yticks(range(bars), [_fitted(terms[term]) for term in strongest], parse_math=False)
        axes.set_title(_fitted(titles[row]), parse_math=False)
        axes.axvline(0, color="0.2", linewidth=0.8)
        axes.invert_yaxis()
    shown = [f"the first {panels} of {len(titles)} derivatives"] * (panels < len(titles))
    shown += [f"the strongest {bars} of {len(terms)} terms"] * (bars < len(terms))
    keys, title = [Patch(**style) for style in STYLES.values()], ", ".join(shown)
    figure.legend(handles=keys, loc="outside upper center", ncols=2, frameon=False, title=title)
    figure.supxlabel(f"Longer is more dependent: {note}", fontsize="small")
    return delivered(figure, path)


def _fitted(name: str) -> str:
    return textwrap.fill(name, 24, max_lines=2, placeholder="…")
