"""The size-scaled Box-Cox transformation, N^λ boxcox(y/N, λ), and least squares under it.

On the inner scale, N and y/N are divided by their geometric means, so that no power overflows or
cancels. That changes the coefficients only by a known factor and a shift of the intercept.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from sm_ei.numerics import Array
from sm_ei.regression import intervals
from sm_ei.regression.unit_arrays import UnitArrays

# Just below 0, so that rounding cannot take a prediction above its total.
MAX_LOG_RATE = -1e-13
# If a scaled Gram matrix's eigenvalues exceed this, Cholesky's basis is orthonormal to about 1e-11.
_MIN_EIGENVALUE = 1e-4


def apply_boxcox(log_values: Array, lmbda: float) -> Array:
    """Return (v^λ − 1) / λ from log v, which is −inf for v = 0."""
    return np.expm1(lmbda * log_values) / lmbda if lmbda else log_values


def differentiate_boxcox(log_values: Array, lmbda: float) -> Array:
    """Return the derivative of ``apply_boxcox`` with respect to λ."""
    if abs(lmbda) < 1e-5:
        return log_values**2 * (0.5 + lmbda * log_values / 3)
    scaled = np.maximum(lmbda * log_values, -700)
    expm1 = np.expm1(scaled)
    return (scaled * (expm1 + 1) - expm1) / lmbda**2


def invert_boxcox(values: Array, lmbda: float) -> Array:
    """Return log v. Values outside the transformation's range give v = 0, or infinity if λ < 0."""
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(lmbda * values, -1)) / lmbda if lmbda else values


@dataclass(frozen=True)
class ResponseScale:
    """The constants of the inner scale. Saved files store these fields.

    ``log_size`` and ``log_rate`` are the logs of the geometric means of N and y/N. ``bounded`` means
    that no response exceeds its total, and then predictions are capped at theirs.
    """

    log_size: float
    log_rate: float
    bounded: bool
    is_countable: bool

    def compute_log_sizes(self, total: Array | None, count: int) -> Array:
        """Return log N, centred; zeros if there is no ``total``."""
        return np.zeros(count) if total is None else np.log(total) - self.log_size

    def to_log_rates(self, values: Array, lmbda: float) -> Array:
        """Convert ``values`` from the inner scale of boxcox(y/N) to log (y/N)."""
        logs = invert_boxcox(values, lmbda) + self.log_rate
        return np.minimum(logs, MAX_LOG_RATE) if self.bounded else logs

    def to_response(self, values: Array, log_sizes: Array, lmbda: float) -> Array:
        """Convert ``values`` from the inner scale of boxcox(y/N) to y."""
        with np.errstate(over="ignore"):
            return np.exp(self.to_log_rates(values, lmbda) + log_sizes + self.log_size)

    def widen_count_limits(self, limits: Array, log_sizes: Array) -> Array:
        """Apply ``widen_count_interval`` in place to the last two of the four ``limits`` of a count."""
        if self.bounded and self.is_countable:
            total = self.to_response(np.array(np.inf), log_sizes, 0)
            limits[2:] = intervals.widen_count_interval(limits[2], limits[3], total)
        return limits


@dataclass(frozen=True)
class Transform(ResponseScale, UnitArrays):
    """A response and its design, on the inner scale."""

    response: Array
    total: Array | None
    matrix: Array

    @classmethod
    def from_arrays(
        cls, response: Array, total: Array | None, matrix: Array, has_constant: bool
    ) -> Transform:
        rates = response if total is None else response / total
        log_rate = np.log(rates if rates.all() else rates[rates > 0]).mean() if has_constant else 0
        log_size = 0 if total is None else np.log(total).mean()
        bounded = total is not None and bool((response <= total).all())
        is_countable = intervals.are_countable(response)
        return cls(float(log_size), float(log_rate), bounded, is_countable, response, total, matrix)

    @cached_property
    def log_sizes(self) -> Array:
        return self.compute_log_sizes(self.total, len(self))

    @cached_property
    def log_rates(self) -> Array:
        """log (y/N), centred."""
        with np.errstate(divide="ignore"):
            return np.log(self.response) - self.log_sizes - (self.log_size + self.log_rate)

    @cached_property
    def zeros(self) -> Array:
        return self.response == 0

    @cached_property
    def _resolution(self) -> float:
        """The smallest positive response that could have been recorded."""
        are_integers = (self.response == np.rint(self.response)).all()
        return 1.0 if are_integers else float(self.response[~self.zeros].min())

    @cached_property
    def _log_response(self) -> Array:
        """log y, centred, with half of ``_resolution`` in place of each zero."""
        values = self.response
        if self.zeros.any():
            values = np.where(self.zeros, self._resolution / 2, values)
        return np.log(values) - self.log_size - self.log_rate

    def log_jacobian(self, lmbda: float) -> Array:
        """Return each unit's log ∂(transformed)/∂y.

        At y = 0 the derivative is 0 or infinite. A zero represents the interval up to half of
        ``_resolution``, so it gets that interval's transformed width, over ``_resolution``.
        """
        terms = (lmbda - 1) * self._log_response - self.log_size - self.log_rate
        return terms - self.zeros * np.log(2 * lmbda) if self.zeros.any() else terms

    def differentiate_log_jacobian(self, lmbda: float) -> Array:
        return self._log_response - self.zeros / lmbda if self.zeros.any() else self._log_response

    def differentiate_residuals(self, residuals: Array, weights: Array, lmbda: float) -> Array:
        """Return the derivatives in λ, at fixed coefficients, of residuals with ``weights`` N^λ."""
        return self.log_sizes * residuals + weights * differentiate_boxcox(self.log_rates, lmbda)

    @cached_property
    def basis(self) -> tuple[Array, Array]:
        """Qᵀ and R⁻¹, where the design is QR."""
        if (triangle := _try_cholesky(self.matrix)) is not None:
            inverse = np.linalg.inv(triangle)
            return inverse.T @ self.matrix.T, inverse
        basis, triangle = linalg.qr(self.matrix, mode="economic", check_finite=False)
        return basis.T, np.linalg.inv(triangle)


class LeastSquares:
    """The fit at one λ. Coefficients are on the inner scale."""

    def __init__(self, data: Transform, lmbda: float) -> None:
        self.data, self.lmbda = data, lmbda
        basis, self._inverse_triangle = data.basis
        if data.total is None:
            self.weights: Array = np.ones(1)
            self._columns, self._whitening = basis, np.eye(len(basis))
        else:
            self.weights = np.exp(lmbda * data.log_sizes)
            self._columns = basis * self.weights
            if (triangle := _try_cholesky(self._columns.T)) is None:
                triangle = np.linalg.qr(self._columns.T, mode="r")
            self._whitening = np.linalg.inv(triangle)
        response = self.weights * apply_boxcox(data.log_rates, lmbda)
        self._rotated, self.residuals = self._solve(response)
        self.rss = max(float(self.residuals @ self.residuals), 1e-300)

    def _solve(self, values: Array) -> tuple[Array, Array]:
        coefficients = self._whitening @ (self._whitening.T @ (self._columns @ values))
        return coefficients, values - coefficients @ self._columns

    @cached_property
    def params(self) -> Array:
        # One step of refinement recovers what the normal equations lose.
        return self._inverse_triangle @ (self._rotated + self._solve(self.residuals)[0])

    @cached_property
    def root(self) -> Array:
        """A matrix L with (XᵀX)⁻¹ = L Lᵀ, for the scaled design X."""
        return self._inverse_triangle @ self._whitening

    @cached_property
    def basis(self) -> Array:
        """An orthonormal basis of the scaled design."""
        return self._columns.T @ self._whitening

    @property
    def loglike(self) -> float:
        count = len(self.data)
        normal = -count / 2 * (np.log(2 * np.pi * self.rss / count) + 1)
        return float(normal + self.data.log_jacobian(self.lmbda).sum())

    @cached_property
    def residual_slopes(self) -> Array:
        """Each residual's derivative with respect to λ, at fixed coefficients."""
        return self.data.differentiate_residuals(self.residuals, self.weights, self.lmbda)

    @property
    def score(self) -> float:
        """The derivative of ``loglike`` in λ."""
        rss_slope = len(self.data) * (self.residuals @ self.residual_slopes) / self.rss
        return float(self.data.differentiate_log_jacobian(self.lmbda).sum() - rss_slope)

    @cached_property
    def params_slope(self) -> Array:
        """The derivative of ``params`` in λ."""
        slopes = self.residual_slopes + self.data.log_sizes * self.residuals
        return self._inverse_triangle @ self._solve(slopes)[0]


def _try_cholesky(matrix: Array) -> Array | None:
    """Return the R of ``matrix`` = QR from its Gram matrix, or None if that is ill-conditioned.

    This needs one matrix product, where a Householder QR copies the matrix and takes twice the
    arithmetic. Estimating λ repeats it for every value tried.
    """
    gram = matrix.T @ matrix
    norms = np.sqrt(np.diag(gram)).clip(1e-100)
    if np.linalg.eigvalsh(gram / np.outer(norms, norms))[0] > _MIN_EIGENVALUE:
        return np.linalg.cholesky(gram).T
    return None
