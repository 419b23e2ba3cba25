"""Finding modes: by Newton's method from many starts at once, or by Fisher scoring from one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sm_ei.numerics import Array

# Maps points of shape (m, d) to values (m,) and gradients (m, d).
Objective = Callable[[Array], tuple[Array, Array]]

_STEP_LENGTHS = np.array([2.0, 1.0, 0.5, 0.2, 0.05, 0.005])


@dataclass(frozen=True)
class Mode:
    """The end point of a search. ``converged`` means a zero gradient and a negative definite
    Hessian.
    """

    point: Array
    value: float
    hessian: Array
    converged: bool

    @property
    def covariance(self) -> Array:
        """The inverse of minus the Hessian, with its eigenvalues bounded away from 0."""
        curvature, axes = np.linalg.eigh(-self.hessian)
        return (axes / np.maximum(np.abs(curvature), 1e-8)) @ axes.T

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the log integral of exp(objective) round the mode."""
        return float(self.value + 0.5 * np.linalg.slogdet(2 * np.pi * self.covariance)[1])


def differentiate(objective: Objective, points: Array) -> tuple[Array, Array, Array]:
    """Return values, gradients, and Hessians by forward differences of the gradient."""
    (count, size), step = points.shape, 2e-5
    offsets = np.vstack([np.zeros(size), step * np.eye(size)])
    values, gradients = objective((points[:, None] + offsets).reshape(-1, size))
    gradients = gradients.reshape(count, size + 1, size)
    hessians = (gradients[:, 1:] - gradients[:, :1]) / step
    return values[:: size + 1], gradients[:, 0], (hessians + hessians.swapaxes(1, 2)) / 2


def estimate_hessian(gradient: Callable[[Array], Array], point: Array, steps: Array) -> Array:
    """Return the Hessian at ``point``, by central differences of ``gradient``."""
    differences = [gradient(point + step) - gradient(point - step) for step in np.diag(steps)]
    hessian = np.array(differences) / (2 * steps[:, None])
    return (hessian + hessian.T) / 2


def maximize(
    objective: Objective,
    value_function: Callable[[Array], Array],
    starts: Array,
    max_step: float = 1.0,
    max_iterations: int = 100,
) -> list[Mode]:
    """Return the distinct local maxima that Newton's method reaches from ``starts``, highest first.

    ``value_function`` is ``objective`` without the gradient. The coordinates should have scales
    near 1. A search stops once it is close to a higher one.
    """
    modes: list[Mode] = []
    points, last_gain = starts, np.inf
    for iteration in range(max_iterations):
        values, gradients, hessians = differentiate(objective, points)
        usable = np.isfinite(values) & np.isfinite(hessians).all(axis=(1, 2))
        usable &= ~_find_dominated(points, values, hessians, [p for p in modes if p.converged])
        points, values = points[usable], values[usable]
        gradients, hessians = gradients[usable], hessians[usable]
        if not len(points):
            break
        curvature, axes = np.linalg.eigh(-hessians)
        slope = np.einsum("mji,mj->mi", axes, gradients)
        # Each axis is damped on its own, so that a flat one does not slow the others.
        axis_steps = slope / np.maximum(np.abs(curvature), np.abs(slope) / max_step + 1e-9)
        steps = np.einsum("mij,mj->mi", axes, axis_steps)
        gain = (slope * axis_steps).sum(axis=1)
        concave = curvature[:, 0] > 0
        stationary = concave & (gain < 1e-7)
        stalled = np.full(len(points), iteration == max_iterations - 1)
        lengths = np.ones(len(points))
        # Skip the line search while the gains are small and fall at Newton's quadratic rate.
        if not (concave.all() and gain.max() < min(0.1, last_gain / 10)):
            trials = points[:, None] + _STEP_LENGTHS[:, None] * steps[:, None]
            trial_values = value_function(np.concatenate(trials)).reshape(len(points), -1)
            trial_values = np.where(np.isnan(trial_values), -np.inf, trial_values)
            lengths = _STEP_LENGTHS[trial_values.argmax(axis=1)]
            stalled |= trial_values.max(axis=1) <= values
        last_gain = min(last_gain, gain.max())
        for k in np.flatnonzero(stationary | stalled):
            # Rounding in a sum over many units can hide a last small gain.
            converged = bool(concave[k] and gain[k] < 1e-3)
            point = points[k] + steps[k] if converged else points[k]
            modes.append(Mode(point, float(values[k]), hessians[k], converged))
        points = (points + lengths[:, None] * steps)[~(stationary | stalled)]
        if not len(points):
            break
    maxima = [mode for mode in modes if mode.converged]
    # Keep a stalled search only if it is clearly higher than every converged one.
    floor = max((mode.value for mode in maxima), default=-np.inf) + 0.05
    maxima += [mode for mode in modes if mode.value > floor]
    return sorted(maxima, key=lambda mode: -mode.value)


def refine_mode(objective: Objective, value_function: Callable[[Array], Array], mode: Mode) -> Mode:
    """Repeat the search along the principal axes of ``mode``, each scaled to its standard error.

    On a thin curved ridge, the finite-difference error of the curvature across the ridge exceeds
    the curvature along it, so a maximum can look like a saddle.
    """
    curvature, axes = np.linalg.eigh(-mode.hessian)
    # A unit of many standard errors lengthens the finite differences, which reduces rounding error.
    standard_errors = 20
    root = standard_errors * axes / np.sqrt(np.maximum(np.abs(curvature), 1))

    def evaluate_scaled(points: Array) -> tuple[Array, Array]:
        values, gradients = objective(mode.point + points @ root.T)
        return values, gradients @ root

    def evaluate_value(points: Array) -> Array:
        return value_function(mode.point + points @ root.T)

    start = np.zeros((1, len(root)))
    modes = maximize(evaluate_scaled, evaluate_value, start, 1 / standard_errors)
    if not (modes and modes[0].converged):
        return mode
    best, inverse_root = modes[0], np.linalg.inv(root)
    hessian = inverse_root.T @ best.hessian @ inverse_root
    return Mode(mode.point + root @ best.point, best.value, hessian, converged=True)


@dataclass(frozen=True)
class Maximum:
    """The end point of Fisher scoring, with the gradient and the information there."""

    point: Array
    value: float
    gradient: Array
    information: BlockArrow

    @property
    def gain(self) -> float:
        """The squared Newton decrement: twice what a further step would add to the value."""
        return float(self.gradient @ self.information.solve(self.gradient))

    @property
    def mode(self) -> Mode:
        """The mode of the parameters in the information's corner, with the rest integrated out."""
        matrix = self.information
        value = self.value - np.linalg.slogdet(matrix.blocks / (2 * np.pi))[1].sum() / 2
        converged = self.gain < 1e-2 * (1 + len(matrix.blocks))
        return Mode(matrix.split(self.point)[0], float(value), -matrix.marginal, bool(converged))


def maximize_by_scoring(
    objective: Callable[[Array, bool], tuple[float, Array, BlockArrow | None]],
    start: Array,
    max_iterations: int = 500,
) -> Maximum:
    """Maximize ``objective(point, with_information)`` by Fisher scoring.

    ``objective`` returns its value, its gradient and optionally its information. That is requested
    after long steps and after every 20 BFGS updates.
    """
    point, (value, gradient, matrix) = start, objective(start, True)
    updates: list[tuple[Array, Array]] = []
    is_stale = False
    for _ in range(max_iterations):
        assert matrix is not None
        step = _compute_quasi_newton_step(matrix, updates, gradient)
        if step @ gradient < 1e-3 * (1 + len(matrix.blocks)):  # the last step needs no line search
            point, is_stale = point + step, True
            break
        step *= min(1, 2 / np.abs(step).max())
        for _ in range(30):
            trial = objective(point + step, np.abs(step).max() > 0.3 or len(updates) >= 20)
            if trial[0] > value + 0.1 * step @ gradient:
                break
            step /= 2
        else:
            break
        if trial[2] is not None:
            matrix, updates = trial[2], []
        elif (change := gradient - trial[1]) @ step > 0:
            updates.append((step, change))
        point, (value, gradient, _) = point + step, trial
    if updates or is_stale:
        value, gradient, matrix = objective(point, True)
    assert matrix is not None
    return Maximum(point, value, gradient, matrix)


def _compute_quasi_newton_step(
    matrix: BlockArrow, updates: list[tuple[Array, Array]], gradient: Array
) -> Array:
    """Apply the two-loop recursion, which never forms the updated matrix (Nocedal 1980)."""
    weights = []
    for step, change in reversed(updates):
        weights.append(step @ gradient / (step @ change))
        gradient = gradient - weights[-1] * change
    result = matrix.solve(gradient)
    for (step, change), weight in zip(updates, reversed(weights), strict=True):
        result += (weight - change @ result / (step @ change)) * step
    return result


def _find_dominated(points: Array, values: Array, hessians: Array, modes: list[Mode]) -> Array:
    """Mark the points within a fraction of a standard error of a higher point or of a mode."""
    count = len(points)
    candidates = np.vstack([points, *(mode.point for mode in modes)])
    candidate_values = np.concatenate([values, [np.inf] * len(modes)])
    rank = np.argsort(np.argsort(candidate_values))
    differences = points[:, None] - candidates
    distance = np.abs(np.einsum("mki,mij,mkj->mk", differences, hessians, differences))
    close = (distance < 0.3) & (np.abs(differences).max(axis=2) < 0.3)
    return (close & (rank > rank[:count, None])).any(axis=1)


@dataclass(frozen=True)
class BlockArrow:
    """A positive definite block-arrow matrix: a dense ``corner``, then diagonal ``blocks``.

    ``edges`` links them, and has shape (block, row of the block, row of the corner). All operations
    are linear in the number of blocks.
    """

    corner: Array
    edges: Array
    blocks: Array

    @classmethod
    def dense(cls, matrix: Array) -> BlockArrow:
        return cls(matrix, np.empty((0, 0, len(matrix))), np.empty((0, 0, 0)))

    @cached_property
    def inverses(self) -> Array:
        """Each block's covariance given the corner's variables, if this is a precision matrix."""
        return np.linalg.inv(self.blocks)

    @cached_property
    def slopes(self) -> Array:
        """The derivative of each block's conditional mean in the corner's variables."""
        return -self.inverses @ self.edges

    @cached_property
    def marginal(self) -> Array:
        """The precision of the corner's variables: the Schur complement."""
        if not len(self.blocks):
            return self.corner
        return self.corner + np.tensordot(self.edges, self.slopes, ((0, 1), (0, 1)))

    def split(self, vector: Array) -> tuple[Array, Array]:
        return vector[: len(self.corner)], vector[len(self.corner) :].reshape(self.edges.shape[:2])

    def solve(self, vector: Array) -> Array:
        if not len(self.blocks):
            return np.linalg.solve(self.corner, vector)
        shared, local = self.split(vector)
        shared = np.linalg.solve(self.marginal, shared + np.tensordot(local, self.slopes))
        return np.append(shared, (self.inverses @ local[..., None])[..., 0] + self.slopes @ shared)

    def compute_mean_covariance(self) -> Array:
        """Return the mean of the diagonal blocks of the inverse."""
        projected = self.slopes @ np.linalg.inv(self.marginal)
        corner_term = np.tensordot(projected, self.slopes, ((0, 2), (0, 2)))
        return (self.inverses.sum(axis=0) + corner_term) / len(self.blocks)
