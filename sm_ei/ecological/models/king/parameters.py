"""The parameters of King's model, in three forms. A batch has one vector a row.

- φ, which users see: equations 12 and 13 of Imai and King.
- The working parameters (μb, μw, log σb, log σw, atanh ρ, αb…, αw…). The untruncated means μ are
  taken at the covariates' means, and each α is per standard deviation of its covariate.
- The ridge coordinates ψ, which replace μ by the logits of the approximate truncated means m. The
  data identify m, while μ moves far along a ridge as σ grows. The map μ = m − Σ (1/m − 1/(1 − m))
  gives the true m both for a narrow normal inside the square and for an exponential at its edge.
  It is a bijection, so the quality of that approximation affects only the speed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from sm_ei.numerics import Array
from sm_ei.numerics.normal import SquareNormal


@dataclass(frozen=True)
class Parameterization:
    """The map between φ (``params``) and the working parameters.

    ``values`` has a column for each α, and ``group`` is 0 for the group's and 1 for the rest's.
    """

    values: Array
    group: Array

    @cached_property
    def centre(self) -> Array:
        return self.values.mean(axis=0)

    @cached_property
    def scale(self) -> Array:
        return self.values.std(axis=0)

    def standardise(self, values: Array) -> Array:
        return (values - self.centre) / self.scale

    def to_params(self, working: Array) -> Array:
        params = working.copy()
        params[..., :2] = (working[..., :2] - 0.5) / compute_mean_jacobian(working)
        params[..., 5:] /= self.scale
        return params

    def to_working(self, params: Array) -> Array:
        working = params.astype(float)
        working[..., :2] = params[..., :2] * compute_mean_jacobian(params) + 0.5
        working[..., 5:] *= self.scale
        return working

    def compute_jacobian(self, params: Array) -> Array:
        """∂working/∂φ at one vector."""
        matrix = np.diag(np.concatenate([compute_mean_jacobian(params), np.ones(3), self.scale]))
        matrix[[0, 1], [2, 3]] = 2 * params[:2] * np.exp(2 * params[2:4])
        return matrix


def compute_mean_jacobian(params: Array) -> Array:
    """Return ∂μ/∂φ = σ² + 1/4 for each group."""
    return np.exp(2 * params[..., 2:4]) + 0.25


def build_central_distribution(working: Array) -> SquareNormal:
    """Return each vector's distribution of rates with the covariates at their means."""
    return SquareNormal(working[:, :2].T, np.exp(working[:, 2:4].T), working[:, 4])


def build_unit_distributions(working: Array, covariates: Array, group: Array) -> SquareNormal:
    """Return the distribution of rates for each (row of standardised covariates, vector)."""
    if not len(group) and len(covariates) == 1:
        return build_central_distribution(working)
    means = [working[:, g] + (covariates * (group == g)) @ working[:, 5:].T for g in (0, 1)]
    return SquareNormal(
        np.reshape(means, (2, -1)),
        np.tile(np.exp(working[:, 2:4].T), len(covariates)),
        np.tile(working[:, 4], len(covariates)),
    )


def _build_covariance(params: Array) -> Array:
    first, second = np.exp(params[:, 2:4].T)
    cross = first * second * np.tanh(params[:, 4])
    return np.array([[first**2, cross], [cross, second**2]]).T


def _compute_barrier(logits: Array) -> tuple[Array, Array]:
    """Return 1/m − 1/(1 − m), and minus its derivative in m."""
    odds = np.exp(logits)
    return 1 / odds - odds, (1 + 1 / odds) ** 2 + (1 + odds) ** 2


def convert_from_ridge(psi: Array) -> tuple[Array, Array]:
    """Return the working parameters of ridge coordinates ψ, and ∂μ/∂m by (vector, 2, 2)."""
    covariance, (barrier, curvature) = _build_covariance(psi), _compute_barrier(psi[:, :2])
    working = psi.copy("K")
    working[:, :2] = special.expit(psi[:, :2]) - np.einsum("mij,mj->mi", covariance, barrier)
    slopes = covariance * curvature[:, None, :]
    slopes += np.eye(2)
    return working, slopes


def compute_ridge_jacobian(psi: Array) -> Array:
    """Return ∂working/∂ψ, by (vector, working, ψ)."""
    covariance, barrier = _build_covariance(psi), _compute_barrier(psi[:, :2])[0]
    working, slopes = convert_from_ridge(psi)
    means = special.expit(psi[:, :2])
    matrix = np.tile(np.eye(psi.shape[1]), (len(psi), 1, 1))
    matrix[:, :2, :2] = slopes * (means * (1 - means))[:, None, :]
    offsets = (working[:, :2] - means)[:, None, :]
    matrix[:, :2, 2:4] = np.eye(2) * offsets - covariance * barrier[:, None, :]
    cross_slope = np.exp(psi[:, 2] + psi[:, 3]) / np.cosh(psi[:, 4]) ** 2
    matrix[:, :2, 4] = -barrier[:, ::-1] * cross_slope[:, None]
    return matrix


def convert_to_ridge(working: Array) -> Array:
    """Return ψ. Its m minimises a quadratic plus a log barrier, so damped Newton steps converge."""
    precision = np.linalg.inv(_build_covariance(working))
    means = np.clip(working[:, :2], 0.01, 0.99)
    for _ in range(2000):
        barrier, curvature = _compute_barrier(special.logit(means))
        gradient = np.einsum("mij,mj->mi", precision, means - working[:, :2]) - barrier
        hessian = precision + np.eye(2) * curvature[:, None]
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        means = means - step / (1 + np.sqrt((step**2 * curvature).sum(axis=1, keepdims=True)))
        if (step * gradient).sum(axis=1).max() < 1e-18:
            break
    return np.column_stack([special.logit(means), working[:, 2:]])


def estimate_truncated_covariance(psi: Array) -> Array:
    """Return the approximate covariance of the rates within the square: ∂m/∂μ times Σ."""
    return np.linalg.solve(convert_from_ridge(psi)[1], _build_covariance(psi))


def compute_determinants(slopes: Array) -> Array:
    """Return the determinant of each 2×2 matrix."""
    return slopes[:, 0, 0] * slopes[:, 1, 1] - slopes[:, 0, 1] * slopes[:, 1, 0]
