"""The exceptions that a user meets. Kernels raise on shapes and text, never on values."""


class DataError(ValueError):
    """Bad input. The message names the cause and, where there is one, the way out."""


class DivergenceError(ArithmeticError):
    """A simulation could not go on past `time`."""

    def __init__(self, message: str, time: float = float("nan")) -> None:
        super().__init__(message)
        self.time = time
