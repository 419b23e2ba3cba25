"""Step 4: the draws that all units share, which are the individual share s and the errors E and G."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sm_ei.ecological.models.contextual.association import Association
from sm_ei.ecological.models.contextual.endpoint_rates import Contrasts, EndpointRates
from sm_ei.ecological.models.logits import LogitLayout, LogitParameters
from sm_ei.numerics import Array
from sm_ei.numerics.monte_carlo import NORMAL_SCORES, draw_sobol_normals, to_gamma_factors
from sm_ei.numerics.optimize import Mode

# Real tables' errors have heavy tails, and are large or small all together.
_ERROR_DF = 3
# The factors that turn normal errors into Student's t with the same 95% interval, by normal score.
_ERROR_SCALES = np.sqrt(_ERROR_DF / special.chdtri(_ERROR_DF, special.ndtr(-NORMAL_SCORES)))
_ERROR_SCALES *= special.ndtri(0.975) / special.stdtrit(_ERROR_DF, 0.975)


@dataclass(frozen=True)
class LatentDraws:
    """Named single-precision arrays in sorted order, with the draws last.

    ``pack`` and ``unpack`` convert them to and from ``record.working``, whose last columns are these
    fields, flattened in this order. Saved files depend on that order.
    """

    individual_shares: Array  # s: (contrast, draw)
    confounding_factors: Array  # E: (group, outcome + 1, draw), see Contrasts.factor_columns
    estimation_errors: Array  # G: (group, outcome, draw); with regions, the common logits' errors
    slope_errors: Array  # the covariates' part of log G: (covariate column, outcome, draw)

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            object.__setattr__(self, name, np.ascontiguousarray(values, np.float32))

    @classmethod
    def from_variates(
        cls, variates: SobolVariates, association: Association, endpoints: EndpointRates
    ) -> LatentDraws:
        mode, scales = association.estimation_error[0], variates.error_scales
        if association.has_regions:  # a region's errors are normal, so the common ones are too
            errors = variates.compute_parameter_errors(mode, as_factors=False)
        else:
            errors = variates.compute_parameter_errors(mode, scales=scales)
        outcome_shares = association.counts.sum(axis=0) / association.counts.sum()
        slope_errors = errors.slopes - (outcome_shares @ errors.slopes)[:, None]

        shares, factors = [], np.ones_like(variates.confounding)
        contrasts = endpoints.contrasts
        for index, table in enumerate(contrasts.split_table(endpoints.approximate_sums())):
            prior = contrasts.priors[index]
            shares.append(prior.compute_share_quantiles(variates.share_scores[index]))
            cells = slice(None), contrasts.factor_columns[index]
            factors[cells] = prior.compute_confounding_factors(
                table, variates.confounding[cells], scales
            )
        return cls(np.array(shares), factors, errors.logits, slope_errors)

    @classmethod
    def unpack(cls, working: Array, layout: LogitLayout, contrasts: Contrasts) -> LatentDraws:
        """Invert ``pack``, and ignore any leading columns of parameters."""
        n_groups, n_outcomes = layout.shape
        shapes = [
            (len(contrasts.priors),),
            (n_groups, n_outcomes + 1),
            (n_groups, n_outcomes),
            (len(layout.slope_groups), n_outcomes),
        ]
        stops = np.cumsum([math.prod(shape) for shape in shapes])
        parts = zip(np.split(working.T[-stops[-1] :], stops[:-1]), shapes, strict=True)
        return cls(*(part.reshape(*shape, len(working)) for part, shape in parts))

    def pack(self, parameter_draws: Array | None = None) -> Array:
        """Return ``record.working``: a draw in each row, after the columns of any ``parameter_draws``."""
        working = np.vstack([values.reshape(-1, len(self)) for values in vars(self).values()]).T
        return working if parameter_draws is None else np.hstack([parameter_draws, working])

    def __len__(self) -> int:
        return self.individual_shares.shape[1]

    def select(self, mask: Array) -> LatentDraws:
        return LatentDraws(*(values.compress(mask, axis=-1) for values in vars(self).values()))

    def take_first(self, count: int) -> LatentDraws:
        """Keep the first ``count`` draws. The start of a Sobol sequence is balanced."""
        return self.select(np.arange(len(self)) < count)

    def drop_slopes(self) -> LatentDraws:
        return replace(self, slope_errors=self.slope_errors[:0])

    def replace_draws(self, mask: Array, unconditional: LatentDraws) -> LatentDraws:
        """Return a copy whose draws under ``mask`` are those of a fit without covariates."""
        return LatentDraws(
            np.where(mask, unconditional.individual_shares, self.individual_shares),
            np.where(mask, unconditional.confounding_factors, self.confounding_factors),
            np.where(mask, unconditional.estimation_errors, self.estimation_errors),
            np.where(mask, 0, self.slope_errors),
        )


@dataclass(frozen=True)
class SobolVariates:
    """The quasi-random numbers behind ``LatentDraws``, with the draws last.

    Sobol points make the intervals vary little with the seed. Each cell takes the same dimensions
    whatever the table's shape, so adding a small group or outcome leaves the other cells' variates.
    """

    layout: LogitLayout
    share_scores: Array  # normal, for each of two contrasts
    error_scales: Array  # see _ERROR_SCALES
    confounding: Array  # normal, by (group, outcome + 1)
    estimation: Array  # normal: for each cell's logit, and then for the other parameters

    @classmethod
    def draw(cls, layout: LogitLayout, size: int, rng: np.random.Generator) -> SobolVariates:
        n_groups, n_outcomes = layout.shape
        group, outcome = np.indices((n_groups, n_outcomes + 1))
        # Dimensions 0 and 2 are the shares' and 1 is the scale's. Each cell then has two, numbered
        # from the table's corner outward by Szudzik's pairing function.
        cell = 3 + 2 * np.where(group < outcome, outcome**2 + group, group * (group + 1) + outcome)
        remaining = cell.max() + 2 + np.arange(layout.size - layout.logit_size)
        dimensions = np.concatenate([[0, 2, 1], cell.ravel(), cell[:, :-1].ravel() + 1, remaining])
        normals = draw_sobol_normals(dimensions, size, rng)
        return cls(
            layout,
            share_scores=normals[:2],
            error_scales=np.interp(normals[2], NORMAL_SCORES, _ERROR_SCALES).astype(np.float32),
            confounding=normals[3 : 3 + cell.size].reshape(*cell.shape, size),
            estimation=normals[3 + cell.size :],
        )

    def compute_parameter_errors(
        self, mode: Mode, as_factors: bool = True, scales: Array | float = 1.0
    ) -> LogitParameters:
        """Return errors about ``mode``. With ``as_factors``, ``logits`` holds factors on the rates.

        The logit of a rate near 0 is uncertain downward but not upward, so the factors are gamma and
        not lognormal. ``scales`` multiplies each draw's errors.
        """
        layout, identity = self.layout, np.eye(self.layout.size)
        cell_count = math.prod(layout.shape)
        # The Jacobian of each cell's log rate, and then of the other parameters.
        logits = layout.split(identity).logits
        rates = special.softmax(layout.split(mode.point[None]).logits, axis=1)
        log_rates = logits - (rates * logits).sum(axis=1, keepdims=True)
        jacobian = np.vstack([log_rates.reshape(cell_count, -1), identity[layout.logit_size :]])
        covariance = jacobian @ mode.covariance @ jacobian.T
        sd = np.sqrt(np.diag(covariance))[:, None]
        # With the symmetric square root, each error depends mostly on its own Sobol dimension.
        eigenvalues, axes = np.linalg.eigh(covariance / sd / sd.T)
        root = (axes * np.sqrt(eigenvalues.clip(0))) @ axes.T
        sd = sd.astype(np.float32) * scales
        normals = root.astype(np.float32) @ self.estimation
        errors = sd * normals
        cells = errors[:cell_count]
        if as_factors:
            cells = to_gamma_factors(normals[:cell_count], sd[:cell_count])
        dispersions, slopes = np.split(errors[cell_count:], [layout.shape[1]])
        return LogitParameters(
            cells.reshape(*layout.shape, -1), dispersions, layout.to_logits(slopes)
        )
