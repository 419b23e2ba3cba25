"""The profile likelihood of λ: its maximum, its curvature and its interval."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from scipy import special
lazy from scipy import optimize

from sm_ei.exceptions import DataError
from sm_ei.regression.boxcox.transform import LeastSquares, Transform
from sm_ei.regression.problem import Problem

MAX_LMBDA = 10.0
_MIN_LMBDA_WITH_ZEROS = 1e-3
_GRID = np.array([-3, -2, -1, -0.5, 0.05, 0.3, 0.6, 1, 1.5, 2, 3])
_SEARCH_ROWS = 2000


class Profile:
    """The log-likelihood of λ, maximised over the coefficients and the variance.

    ``start`` is a λ near the maximum, which spares the grid search.
    """

    def __init__(self, data: Transform, start: float | None = None) -> None:
        self.data, self._start = data, start
        self.min_lmbda = _MIN_LMBDA_WITH_ZEROS if data.zeros.any() else -MAX_LMBDA
        self.loglike = cache(lambda lmbda: LeastSquares(data, lmbda).loglike)
        self.score = cache(lambda lmbda: LeastSquares(data, lmbda).score)

    @cached_property
    def mle(self) -> float:
        """The maximum likelihood λ: a limit of the range if the likelihood is monotonic up to it."""
        start = self._search_grid() if self._start is None else self._start
        return self._find_root(self.score, start, 0.1 * np.sign(self.score(start)))

    @property
    def is_interior(self) -> bool:
        return self.min_lmbda < self.mle < MAX_LMBDA

    @cached_property
    def variance(self) -> float:
        """The variance of ``mle``, from the profile's curvature."""
        step = 1e-5
        curvature = (self.score(self.mle - step) - self.score(self.mle + step)) / (2 * step)
        return 1 / max(curvature, 1 / MAX_LMBDA**2)

    def conf_int(self, alpha: float) -> tuple[float, float]:
        """Return the likelihood-ratio interval. An unbounded end is infinite, or 0 with zeros."""
        critical, max_loglike = -special.ndtri(alpha / 2), self.loglike(self.mle)

        # Nearly linear in λ, so the root finder needs few steps.
        def compute_margin(lmbda: float) -> float:
            return critical - np.sqrt(2 * max(max_loglike - self.loglike(lmbda), 0))

        half_width = 1.05 * critical * np.sqrt(self.variance)
        lower = self._find_root(compute_margin, self.mle, -half_width, 1e-7)
        upper = self._find_root(compute_margin, self.mle, half_width, 1e-7)
        if lower == self.min_lmbda:
            lower = 0.0 if self.min_lmbda > 0 else -np.inf
        return lower, np.inf if upper == MAX_LMBDA else upper

    def _search_grid(self) -> float:
        """Return the best λ of a coarse grid.

        It is only a starting value, so a long table is subsampled to about ``_SEARCH_ROWS`` rows.
        """
        data, stride = self.data, len(self.data) // _SEARCH_ROWS
        if stride > 1:
            sample = slice(None, None, stride)
            # The sample's own basis, since a rare category may be absent from it.
            basis = np.linalg.svd(data.basis[0].T[sample], full_matrices=False)[0]
            data = replace(data[sample], matrix=basis)
        grid = _GRID[self.min_lmbda < _GRID]
        return float(max(grid, key=lambda lmbda: LeastSquares(data, lmbda).loglike))

    def _find_root(
        self,
        function: Callable[[float], float],
        start: float,
        step: float,
        tolerance: float = 1e-11,
    ) -> float:
        """Bracket a root by doubling ``step`` from ``start``, then solve by Brent's method."""
        sign = np.sign(function(start))
        while step:
            end = float(np.clip(start + step, self.min_lmbda, MAX_LMBDA))
            if np.sign(function(end)) != sign:
                return optimize.brentq(function, start, end, xtol=tolerance)
            if end == start:
                break
            start, step = end, 2 * step
        return start


def check_lmbda(lmbda: object, problem: Problem) -> None:
    if not (isinstance(lmbda, numbers.Real) and abs(float(lmbda)) <= MAX_LMBDA):
        raise ValueError(
            f"lmbda must be a number from {-MAX_LMBDA:g} to {MAX_LMBDA:g}, not {lmbda!r}."
        )
    if float(lmbda) <= 0 and not problem.response.all():
        raise DataError(
            f"{problem.name!r} is 0 in {problem.rows.name(problem.response == 0)}, and 0 has no "
            f"transform at lmbda={lmbda:g}. Use a positive lmbda such as 0.5, or None to estimate it.",
            code="zero_response",
        )
