"""Many small positive definite matrices at once, with the matrix axes first.

A loop over the few pivots, on whole arrays, is about ten times as fast as LAPACK on each matrix.
"""

import numpy as np

from sm_ei.numerics import Array


def solve(matrices: Array, vectors: Array) -> tuple[Array, Array]:
    """Return M⁻¹ v and log det M for many small positive definite M, with the matrix axes first.

    ``matrices`` is overwritten by its triangular factor. Looping over the few pivots on whole
    arrays is about ten times as fast as calling LAPACK for each matrix.
    """
    size, solution = len(vectors), vectors.copy()
    for k in range(size - 1):
        ratios = matrices[k, k + 1 :] / matrices[k, k]
        for j in range(k + 1, size):
            matrices[j, j:] -= matrices[k, j] * ratios[j - k - 1 :]
        solution[k + 1 :] -= ratios * solution[k]
    for k in reversed(range(size)):
        solution[k] /= matrices[k, k]
        solution[:k] -= matrices[:k, k] * solution[k]
    return solution, np.log(matrices[range(size), range(size)].prod(axis=0))


def invert(factored: Array) -> Array:
    """Return M⁻¹, computed in place from the factor that ``solve`` left."""
    size = len(factored)
    for k in reversed(range(size)):
        pivot = 1 / factored[k, k]
        ratios = factored[k, k + 1 :] * -pivot
        row = np.einsum("j...,jl...->l...", ratios, factored[k + 1 :, k + 1 :])
        factored[k, k] = pivot + np.einsum("j...,j...->...", ratios, row)
        factored[k, k + 1 :] = factored[k + 1 :, k] = row
    return factored
