"""The exceptions for expected failures. Each has a message and, where there is a remedy, a hint."""


class FuzzytxError(ValueError):
    """Invalid input, or a job that cannot be done. The command line exits with status 1."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class UsageError(FuzzytxError):
    """An option that is out of range, or in conflict with another. The command line exits with status 2."""


class FileError(FuzzytxError):
    """An error whose message already names its file."""


class RowError(FuzzytxError):
    """An error in the table's row at `row_index`, from 0. The command line reports the file's line number instead."""

    def __init__(self, problem: str, hint: str | None, row_index: int) -> None:
        super().__init__(f"row {row_index + 1:,}: {problem}", hint)
        self.problem = problem
        self.row_index = row_index
        # Unpickling, as from a Dask worker, calls the constructor with `args`.
        self.args = (problem, hint, row_index)
