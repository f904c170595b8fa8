"""Errors that a user can cause and mend. The command line prints them without a traceback."""


class ChanestError(Exception):
    """Base of every expected error. The message says what was given, what is allowed and what to do."""


class RecipeError(ChanestError, ValueError):
    """A recipe cannot be read, or asks for something impossible."""


class StoreError(ChanestError):
    """A store is missing, unfinished, damaged, unreachable or not ours to change."""


class DataError(ChanestError, ValueError):
    """A Dataset or selection does not hold what the operation needs."""


class EstimatorError(ChanestError):
    """An estimator cannot be found, fitted or applied."""
