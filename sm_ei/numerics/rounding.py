"""Controlled rounding of tables."""

import numpy as np
from scipy import optimize, sparse

from sm_ei.numerics import Array


def round_with_margins(tables: Array) -> Array:
    """Append totals to tables by (table, row, column), and round so that every total still holds.

    Each entry goes to an adjacent integer. The totals move least, and then the cells. This is a
    network flow problem, so a solution always exists and the simplex method finds an integer one.
    """
    table_count, row_count, column_count = tables.shape
    values = np.concatenate([tables, tables.sum(axis=1, keepdims=True)], axis=1)
    values = np.concatenate([values, values.sum(axis=2, keepdims=True)], axis=2)
    floor, ceiling = np.floor(values + 1e-6), np.ceil(values - 1e-6)
    costs = 1 - 2 * (values - floor)  # of rounding up
    costs[:, -1] *= 100
    costs[:, :, -1] *= 100
    row_signs, column_signs = ([*np.ones(size), -1] for size in (row_count, column_count))
    balances = np.vstack(
        [np.kron(np.eye(row_count + 1), column_signs), np.kron(row_signs, np.eye(column_count + 1))]
    )
    constraints = sparse.kron(sparse.eye_array(table_count), sparse.csr_array(balances), "csr")
    solution = optimize.linprog(
        costs.ravel(),
        A_eq=constraints,
        b_eq=-constraints @ floor.ravel(),
        bounds=np.column_stack([np.zeros(floor.size), (ceiling - floor).ravel()]),
        method="highs-ds",
    )
    return floor + np.rint(solution.x).reshape(floor.shape)
