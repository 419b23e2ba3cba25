"""Adjusting tables to row and column sums."""

import numpy as np

from sm_ei.numerics import Array, small_matrices

# The convergence test uses this many draws.
_CHECKED_DRAWS = 64


def rake(tables: Array, row_sums: Array, column_sums: Array, rounds: int) -> None:
    """Scale tables (R, C, ...) in place toward their margins, by iterative proportional fitting."""
    epsilon = _get_epsilon(tables)
    row_factors = row_sums / (tables.sum(axis=1) + epsilon)
    for _ in range(rounds):
        fitted_sums = np.einsum("rc...,r...->c...", tables, row_factors)
        column_factors = column_sums / (fitted_sums + epsilon)
        row_factors = row_sums / (np.einsum("rc...,c...->r...", tables, column_factors) + epsilon)
    tables *= row_factors[:, None]
    tables *= column_factors


def rake_shares(tables: Array, row_sums: Array, column_sums: Array, tolerance: float) -> None:
    """Rake in place to margins that sum to 1, until the mean column error is under ``tolerance``.

    The last axis is the draw, and has length 1 in the margins.
    """
    if tables.shape[:2] == (2, 2):
        return _rake_two_by_two(tables, row_sums[0], column_sums[0])
    epsilon, checked = _get_epsilon(tables), np.s_[..., :_CHECKED_DRAWS]

    def compute_factors(margins: Array, sums: Array) -> Array:
        sums += epsilon
        return np.divide(margins, sums, out=sums)

    row_factors = compute_factors(row_sums, tables.sum(axis=1))
    column_factors = None
    for _ in range(100):
        updated = compute_factors(column_sums, np.einsum("rc...,r...->c...", tables, row_factors))
        if column_factors is not None:  # over-relaxed: a small step is raised to the power 1.5
            step = compute_factors(updated, column_factors)
            updated *= np.sqrt(step.clip(0.5, 2, out=step), out=step)
        column_factors = updated
        row_factors = compute_factors(row_sums, np.einsum("rc...,c...->r...", tables, updated))
        errors = np.einsum("rc...,r...->c...", tables[checked], row_factors[checked])
        errors *= column_factors[checked]
        errors -= column_sums
        if np.abs(errors, out=errors).sum() < tolerance * errors[0].size:
            break
    tables *= row_factors[:, None]
    tables *= column_factors
    return None


def _rake_two_by_two(tables: Array, x: Array, t: Array) -> None:
    """Rake in closed form: the first cell solves a quadratic in the odds ratio (Plackett 1965)."""
    epsilon, rest = _get_epsilon(tables), 1 - x - t
    # Solving for the smaller of the two diagonal cells avoids cancellation.
    row, column = np.where(rest < 0, [1 - x, 1 - t], [x, t])
    ratio = (tables[0, 0] * tables[1, 1] + epsilon) / (tables[0, 1] * tables[1, 0] + epsilon)
    ratio.clip(1e-15, 1e15, out=ratio)
    linear = ratio * (row + column) + (np.abs(rest) + epsilon)
    squared = ratio * (x - t) ** 2 + 2 * (x * (1 - x) + t * (1 - t))
    first = ratio * (2 * row * column) / (linear + np.sqrt(squared * ratio + rest**2))
    np.add(first, (-rest).clip(0), out=tables[0, 0])
    np.add(first, rest.clip(0), out=tables[1, 1])
    np.subtract(x, tables[0, 0], out=tables[0, 1])
    np.subtract(t, tables[0, 0], out=tables[1, 0])
    tables.clip(0, np.inf, out=tables)


def close(tables: Array, row_sums: Array, column_sums: Array) -> None:
    """Adjust tables with correct row sums in place, to exact margins and no negative cell.

    Columns that exceed their sums are scaled down, and the deficits are then distributed
    proportionally (Altschuler, Weed and Rigollet 2017).
    """
    sums, epsilon = tables.sum(axis=0), _get_epsilon(tables)
    tables *= np.minimum(column_sums / (sums + epsilon), 1)
    row_deficits = np.maximum(row_sums - tables.sum(axis=1), 0)
    column_deficits = np.maximum(column_sums - sums, 0)
    tables += row_deficits[:, None] * (column_deficits / (column_deficits.sum(axis=0) + epsilon))


def fill(tables: Array, row_sums: Array, column_sums: Array, uniform: Array | None) -> Array:
    """Return tables with exact margins, in the margins' precision, from tables with approximate ones.

    From the last cell backward, each keeps its value if the remaining margins allow. So any error
    ends in the first row and column, which should be the largest. With ``uniform``, one variate for
    each table, cells are randomly rounded to integers without bias.
    """
    result = np.empty(tables.shape, row_sums.dtype)
    result[0] = column_sums
    for row in range(len(tables) - 1, 0, -1):
        row_remainder, capacity, carry = row_sums[row], row_sums[: row + 1].sum(axis=0), uniform
        for column in range(tables.shape[1] - 1, -1, -1):
            cell, available = tables[row, column], result[0, column]
            capacity = capacity - available
            if carry is not None:  # systematic rounding, so that errors do not add up
                cumulative = carry + cell
                cell = np.floor(cumulative)
                carry = cumulative - cell
            cell = np.maximum(cell, row_remainder - capacity)
            cell = np.minimum(cell, np.minimum(row_remainder, available), out=result[row, column])
            available -= cell
            row_remainder = row_remainder - cell
    return result


def match_margins(tables: Array, centre: Array, row_sums: Array, column_sums: Array) -> Array:
    """Return tables with exact margins, in which each cell that is 0 in ``centre`` stays 0.

    ``centre`` must have those margins, and a single draw.
    """
    epsilon = _get_epsilon(centre)
    tables = tables.astype(float)
    tables *= (row_sums / (tables.sum(axis=1) + epsilon))[:, None]
    shifts = np.zeros(tables.shape[1:])
    deficits = (column_sums - tables.sum(axis=0))[:-1]
    shifts[:-1] = small_matrices.solve(_compute_row_covariances(centre)[1], deficits)[0]
    row_shifts = np.einsum("rc...,c...->r...", centre, shifts) / (row_sums + epsilon)
    tables += centre * (shifts - row_shifts[:, None])
    return step_within(tables, centre, np.zeros(1), np.full(1, np.inf))


def step_within(tables: Array, centre: Array, lower: Array, upper: Array) -> Array:
    """Move tables (R, C, ...) in place toward ``centre``, just far enough to be within the bounds."""
    slack = 1e-11 * centre.sum(axis=(0, 1))  # rounding must not move a whole table
    lower, upper = lower - slack, upper + slack
    violating = np.s_[:, :, *((tables < lower) | (tables > upper)).any(axis=(0, 1)).nonzero()]
    selected, centre, lower, upper = (
        np.broadcast_to(part, tables.shape)[violating] for part in (tables, centre, lower, upper)
    )
    direction, excess = centre - selected, np.maximum(lower - selected, selected - upper)
    fraction = (excess / (np.abs(direction) + _get_epsilon(selected))).max(axis=(0, 1))
    tables[violating] += direction * fraction.clip(0, 1)
    return tables


def _get_epsilon(tables: Array) -> float:
    """Return a divisor offset that changes no sum, and by which a count can be divided safely."""
    return float(np.finfo(tables.dtype).tiny) ** 0.65


def rake_exactly(tables: Array, row_sums: Array, column_sums: Array) -> Array:
    """Return the limit of ``rake``, by Newton's method, which strong associations do not slow."""
    epsilon, tolerance = _get_epsilon(tables), 1e-11 * row_sums.sum(axis=0)
    if tables.shape[:2] == (2, 2) and tables.all():
        total = row_sums.sum(axis=0)
        shares = np.atleast_3d(tables).copy()
        _rake_two_by_two(shares, *np.atleast_1d(row_sums[0] / total, column_sums[0] / total))
        return shares.reshape(tables.shape) * total
    for _ in range(100):
        tables = tables * (row_sums / (tables.sum(axis=1) + epsilon))[:, None]
        deficits = (column_sums - tables.sum(axis=0))[:-1]
        if (np.abs(deficits) <= tolerance).all():
            break
        step = small_matrices.solve(_compute_row_covariances(tables)[1], deficits)[0]
        tables[:, :-1] *= np.exp(damp_step(step))
    return tables


def damp_step(step: Array) -> Array:
    """Shorten a Newton step in logits, along axis 0, so that it cannot overshoot."""
    length = step.max(axis=0, initial=0) - step.min(axis=0, initial=0) + 1e-300
    return step * (np.log1p(length) / length)


def differentiate_raked_sums(tables: Array) -> Array:
    """Differentiate the sum over units of raked tables (R, C, unit, draw) in their log odds ratios.

    The result is by (draw, cell, cell), for the cells outside the last row and column.
    """
    row_covariances, summed = _compute_row_covariances(tables)
    row_covariances = row_covariances[:-1]
    row_count, free_count = row_covariances.shape[:2]
    small_matrices.solve(summed, summed[0])
    solved = np.einsum("rce...,ef...->rcf...", row_covariances, small_matrices.invert(summed))
    left, right = (
        np.moveaxis(part, -1, 0).reshape(tables.shape[-1], row_count * free_count, -1)
        for part in (solved, row_covariances)
    )
    slopes = -left @ right.swapaxes(1, 2)
    for row, covariance in enumerate(row_covariances.sum(axis=3)):
        cells = slice(row * free_count, (row + 1) * free_count)
        slopes[:, cells, cells] += np.moveaxis(covariance, -1, 0)
    return slopes


def _compute_row_covariances(tables: Array) -> tuple[Array, Array]:
    """Return each row's multinomial covariance without the last column, and their regularised sum."""
    row_sums, free = tables.sum(axis=1, keepdims=True), tables[:, :-1]
    row_covariances = -free[:, :, None] * (free / (row_sums + _get_epsilon(tables)))[:, None]
    diagonal = range(free.shape[1])
    row_covariances[:, diagonal, diagonal] += free
    summed = row_covariances.sum(axis=0)
    summed[diagonal, diagonal] += 1e-12 * row_sums.sum(axis=0)
    return row_covariances, summed
