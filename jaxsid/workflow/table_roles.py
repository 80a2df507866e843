"""Which column is the time, which labels the runs, and which only count the rows."""

import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from ..numerics.errors import DataError
from .table_values import MISSING, Column

_TIME = re.compile(
    r"t(?: ?[(\[/].*|[_ ](?:[mun]?s|sec|min|h|d|days?))?"
    r"|(?i:(?:elapsed.?)?(?:time|zeit|temps|tiempo|tempo|tijd|время|时间)(?:s|stamp)?(?![^\W_]).*)"
)
# These are the time only if they run one way: T may be a temperature.
_PERHAPS_TIME = re.compile(
    r"(?:ts?|tau|(?:\w+[ _])?time|datetime|elapsed|epoch|age|generation|step|frame|[mu]s|jahr|tag"
    r"|(?:date|year|yr|month|week|day|hour|hr|minute|min|second|sec)s?)(?:[ _(\[/].*)?",
    re.IGNORECASE,
)
_RUN = re.compile(
    r"(?:run|trial|experiment|exp|trajectory|traj|replicate|rep|treatment|series|batch|subject"
    r"|episode)(?:[ _.]?(?:id|no|nr|number|index|label|name))?",
    re.IGNORECASE,
)
_COUNTER = re.compile(r"|#|unnamed: \d+|index|idx|id|row|sample|no\.?|nr\.?|level_0", re.IGNORECASE)

Values = Float[np.ndarray, " rows"]
Rows = Int[np.ndarray, " samples"]


def group_rows(column: Column) -> list[Rows]:
    """The rows of each label, in order of appearance. A blank continues the label above it."""
    groups, label = {}, ""
    for row, cell in enumerate(map(str, column.cells)):
        label = label if cell in ("", "nan") else cell
        groups.setdefault(label, []).append(row)
    return [np.array(rows) for rows in groups.values()]


def is_label(column: Column) -> bool:
    """Whether the column holds text or whole numbers, each repeated."""
    labels = {cell for cell in map(str, column.cells) if cell.lower() not in MISSING}
    fractional = any(re.fullmatch(r"-?\d*[.,]\d*[1-9].*", label) for label in labels)
    return 0 < 2 * len(labels) <= len(column.cells) and not fractional


def names_runs(column: Column) -> bool:
    """Whether the column's name and contents both say that it labels runs."""
    return bool(_RUN.fullmatch(column.name)) and is_label(column)


def counts_rows(name: str, values: Values) -> bool:
    """Whether this is an index, as pandas or a logger writes one."""
    whole = bool(np.all(values == np.round(values)))
    return bool(_COUNTER.fullmatch(name)) and whole and _share(np.diff(values) >= 1) > 0.7


def tells_time(name: str, values: Values) -> bool:
    """Whether the name is one for time, and the values bear it out."""
    steps = _steps(values)
    one_way = max(_share(steps > 0), _share(steps < 0)) > 0.9
    return bool(_TIME.fullmatch(name) or (_PERHAPS_TIME.fullmatch(name) and one_way))


def repeats_time(name: str, values: Values, clock: Values) -> bool:
    """Whether the column is one more clock beside `clock`, and no state."""
    if not tells_time(name, values):
        return False
    known = np.isfinite(values) & np.isfinite(clock)
    if known.sum() < 3 or np.ptp(values[known]) == 0 or np.ptp(clock[known]) == 0:
        return False
    rising = bool(_TIME.fullmatch(name)) and _share(_steps(values) > 0) > 0.9
    return rising or abs(np.corrcoef(values[known], clock[known])[0, 1]) > 0.9999


def find_time(numbers: Mapping[int, Values], names: list[str], headed: bool) -> int:
    """The time, among the columns of numbers: by its name, or else by its even steps."""
    named = [i for i, values in numbers.items() if tells_time(names[i], values)]
    if named:
        return max(
            named,
            key=lambda i: (
                _share(_steps(numbers[i]) > 0) > 0.5 or _is_even(numbers[i]),
                bool(_TIME.fullmatch(names[i])),
                len(np.unique(numbers[i])),
            ),
        )
    counters = [i for i, values in numbers.items() if counts_rows(names[i], values)]
    even = [i for i, values in numbers.items() if _is_even(values)]
    if measured := [i for i in even if i not in counters]:
        return measured[0]
    first = next(iter(numbers), None)
    # An unnamed first column that rises is the time, unless it is the 0, 1, 2 of pandas.
    if first is not None and not names[first] and _share(_steps(numbers[first]) > 0) > 0.9:
        indexed = headed and np.array_equal(numbers[first], np.arange(len(numbers[first])))
        if not indexed:
            return first
    raise DataError(
        "no column looks like the time; name it with time= (--time), or give the step between "
        "rows with ts= (--step)"
    )


def _steps(values: Values) -> Float[np.ndarray, " steps"]:
    steps = np.diff(values[np.isfinite(values)])
    return steps[steps != 0]


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else 0.0


def _is_even(values: Values) -> bool:
    steps = _steps(values)
    if 2 * steps.size < values.size - 1 or steps.size < 2:
        return False
    return _share(np.abs(steps / (np.median(steps) or 1) - 1) < 0.04) > 0.9
