"""Predictions of a Box-Cox fit, which are Student's t on the scale of boxcox(y/N)."""

from dataclasses import dataclass

import numpy as np

from sm_ei.numerics import Array
from sm_ei.regression.boxcox.transform import (
    ResponseScale,
    apply_boxcox,
    differentiate_boxcox,
    invert_boxcox,
)
from sm_ei.regression.intervals import compute_critical_value, compute_prediction_variance


@dataclass(frozen=True)
class BoxCoxPredictive:
    """``mean_variance`` is the variance of the estimated ``mean``, and ``noise`` the error variance."""

    data: ResponseScale
    lmbda: float
    log_sizes: Array
    mean: Array
    mean_variance: Array
    noise: Array
    df: float | Array

    @classmethod
    def from_params(
        cls,
        data: ResponseScale,
        lmbda: float,
        params: Array,
        covariance: Array,
        scale: float,
        df: float,
        matrix: Array,
        log_sizes: Array,
    ) -> BoxCoxPredictive:
        """``covariance`` has a last row and column for λ if that was estimated."""
        mean = matrix @ params
        if len(covariance) > len(params):
            # An error in λ moves the transformed response as well as the coefficients.
            log_rate = np.clip(invert_boxcox(mean, lmbda), -40, 40)
            matrix = np.column_stack([matrix, -differentiate_boxcox(log_rate, lmbda)])
        variance = np.maximum(compute_prediction_variance(matrix, covariance), 0)
        noise = scale * np.exp(-2 * lmbda * log_sizes)
        return cls(data, lmbda, log_sizes, mean, variance, noise, df)

    @property
    def sd(self) -> Array:
        return np.sqrt(self.mean_variance + self.noise)

    @property
    def median(self) -> Array:
        return self.data.to_response(self.mean, self.log_sizes, self.lmbda)

    def compute_limits(self, alpha: float) -> Array:
        """Return the confidence and prediction limits, as four columns in the response's units."""
        distinct_df, indices = np.unique(self.df, return_inverse=True)
        critical = compute_critical_value(distinct_df, alpha)[indices]
        mean_sd, sd = np.sqrt(self.mean_variance), self.sd
        inner_limits = self.mean + critical * np.array([-mean_sd, mean_sd, -sd, sd])
        limits = self.data.to_response(inner_limits, self.log_sizes, self.lmbda)
        return self.data.widen_count_limits(limits, self.log_sizes).T

    def to_response(self, scores: Array) -> Array:
        """Return the responses whose t statistics are ``scores``."""
        values = self.mean + scores * self.sd
        return self.data.to_response(values, self.log_sizes, self.lmbda)

    def studentize(self, log_rates: Array) -> Array:
        """Return the t statistic of each of ``log_rates``, centred as ``Transform.log_rates`` is."""
        return (apply_boxcox(log_rates, self.lmbda) - self.mean) / self.sd
