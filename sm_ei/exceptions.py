"""The errors and warnings that sm_ei raises."""

from statsmodels.tools import sm_exceptions


class _CodedError(ValueError):
    """``code`` identifies the kind of fault, where a caller may need to tell it from others."""

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class DataError(_CodedError):
    """The table or the formula cannot be used. The message names the cause and the remedy."""


class UnavailableError(DataError, AttributeError):
    """A result lacks this member. The message says why, and what to use; ``hasattr`` gives False."""


class SavedResultError(_CodedError):
    """A file does not hold a result that this release can open."""


class ConvergenceWarning(sm_exceptions.ConvergenceWarning):
    """A fit did not pass its own checks, so its numbers should not be relied on."""


class FitFailedWarning(UserWarning):
    """Some of a batch of fits raised errors, which are kept in its ``failures``."""


class DataWarning(UserWarning):
    """The data leave part of a result empty or incomplete."""
