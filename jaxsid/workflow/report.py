"""What `identify` returns."""

from .fitted import Fitted
from .text import describe


class Report(Fitted):
    """Equations found in data, with their uncertainty. Print it, or ask for its parts."""

    def __repr__(self) -> str:
        return describe(self)
