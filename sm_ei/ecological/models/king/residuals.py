"""Quantile residuals of King's model, and how they move with its parameters."""

import numpy as np
from scipy import special

from sm_ei.ecological.models.king.likelihood import LineCoefficients, Lines
from sm_ei.ecological.models.king.predictive import compute_outcome_moments
from sm_ei.numerics import Array
from sm_ei.numerics.blocks import map_blocks, split_into_blocks
from sm_ei.numerics.monte_carlo import log_sum_exp
from sm_ei.numerics.normal import get_legendre_rule

_NODE_COUNT = 16


def compute_quantile_residuals(working: Array, lines: Lines, total: Array) -> Array:
    """Return Φ⁻¹ of each unit's predictive CDF at its observed T (Dunn and Smyth 1996).

    The tail away from the mean is integrated, so large residuals stay accurate. A T of exactly 0
    or 1 is censored within 1 / 2n of the edge, and gets half of that probability.
    """
    mean, sd, log_mass = compute_outcome_moments(working, lines.x, lines.covariates, lines.group)
    half_count = np.minimum(0.5 / total, sd)
    at_edge = (lines.t == 0) | (lines.t == 1)
    start = np.where(at_edge, np.clip(lines.t, half_count, 1 - half_count), lines.t)
    outward = np.where(np.where(at_edge, lines.t == 1, start > mean), 1.0, -1.0)
    # T is log-concave, so its tail falls at least exponentially, and faster further out.
    tail_length = sd * 14 / np.sqrt(1 + ((start - mean) / sd / 4) ** 2)
    end = np.clip(start + outward * tail_length, 0, 1)
    low, high = np.minimum(start, end), np.maximum(start, end)
    # The density has kinks where the line passes through a corner of the square.
    inner = [lines.x, 1 - lines.x, start + (end - start) / 3]
    breaks = np.sort([low, *np.clip(inner, low, high), high], axis=0).T
    nodes, weights = get_legendre_rule(_NODE_COUNT)
    coefficients = LineCoefficients.from_working(working[None], lines.group)

    def integrate_tail(units: slice) -> Array:
        widths = np.diff(breaks[units])
        unit, panel = np.nonzero(widths > 0)
        t = breaks[units][unit, panel, None] + widths[unit, panel, None] * nodes
        parent = np.repeat(unit + units.start, _NODE_COUNT)
        grid = Lines(lines.x[parent], t.ravel(), lines.covariates[parent], lines.group)
        log_density = grid.compute_log_integral(coefficients, slice(None))[:, 0] + grid.log_constant
        terms = np.full((*widths.shape, _NODE_COUNT), -np.inf)
        log_weights = np.log(widths[unit, panel, None] * weights)
        terms[unit, panel] = log_density.reshape(t.shape) + log_weights
        return log_sum_exp(terms.reshape(len(widths), -1), axis=1)

    blocks = split_into_blocks(len(lines), 8 * _NODE_COUNT)
    tail = np.concatenate(list(map_blocks(integrate_tail, blocks))) - log_mass
    tail = np.minimum(tail, -1e-9) - np.where(at_edge, np.log(2), 0)
    return -outward * special.ndtri_exp(tail)


def differentiate_residuals(working: Array, x: Array, covariates: Array, group: Array) -> Array:
    """Return each residual's gradient in the working parameters, as coefficients of 1, z and z² −
    1.

    They are the score's projections on the first three Hermite polynomials, on a grid of T.
    """
    coefficients = LineCoefficients.from_working(working[None], group)
    steps = (np.arange(48) + 0.5) / 48
    mean, sd, _ = compute_outcome_moments(working, x, covariates, group)
    low, high = np.maximum(mean - 5 * sd, 0), np.minimum(mean + 5 * sd, 1)

    def evaluate_block(units: slice) -> Array:
        t = low[units, None] + (high - low)[units, None] * steps
        parent = np.repeat(np.arange(units.start, units.stop), len(steps))
        grid = Lines(x[parent], t.ravel(), covariates[parent], group)
        log_density, slopes = grid.differentiate_log_integral(coefficients, slice(None))
        mass = special.softmax(log_density.reshape(t.shape), axis=1)
        z = special.ndtri(np.clip(np.cumsum(mass, axis=1) - mass / 2, 1e-9, 1 - 1e-9))
        score = slopes.reshape(5, *t.shape)
        score = (score - (score * mass).sum(axis=2, keepdims=True)) * mass
        projections = -np.einsum("kug,hug->huk", score, [z, (z**2 - 1) / 2, z * (z**2 - 3) / 6])
        return np.concatenate([projections, projections[:, :, group] * covariates[units]], axis=2)

    return np.concatenate(
        list(map_blocks(evaluate_block, split_into_blocks(len(x), 4 * len(steps)))), axis=1
    )
