"""Errors that a user can cause and mend. The command line prints them without a traceback."""


class ChanestError(Exception):
    """Base of every expected error. The message says what was given, what is allowed and what to do."""


class RecipeError(ChanestError, ValueError):
    """A recipe cannot be read, or asks for something impossible."""


class StoreError(ChanestError):
    """A store is missing, unfinished, damaged, unreachable or not ours to change."""


class DamagedStore(StoreError):
    """`problems` says what is wrong with each damaged object."""

    def __init__(self, store: str, problems: dict[str, str]) -> None:
        super().__init__(store, problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n  ".join([f"{self.args[0]} is damaged:", *(f"{key} {what}" for key, what in self.problems.items())])


class DataError(ChanestError, ValueError):
    """A Dataset or selection does not hold what the operation needs."""


class EstimatorError(ChanestError):
    """An estimator cannot be found, fitted or applied."""


class NotApplicable(EstimatorError):
    """An estimator cannot serve this kind of data. The message says why."""


class MissingExtra(ChanestError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f'{purpose} needs the `{extra}` extra. Install it with: pip install "chanest_xr[{extra}]" '
            f'(from a checkout: pip install ".[{extra}]").'
        )
