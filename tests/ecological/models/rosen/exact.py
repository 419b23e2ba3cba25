"""An exact sampler of the Dirichlet-multinomial model, which draws every unit's integer table."""

import numpy as np
from scipy import special


def build_prior(groups, outcomes):
    """Return the default prior, from the manual: Dirichlet weights, and logit θ's mean and covariance."""
    rows, sizes = groups.shape[1], groups.sum(axis=1)
    shares = groups.sum(axis=0) / groups.sum()
    between = np.average((groups / sizes[:, None] - shares) ** 2, axis=0, weights=sizes)
    shrinkage = 1 / (1 + (between / (shares * (1 - shares)) / 0.09) ** 8)
    weights = np.outer((rows * shares) ** 0.2, 2 + 4 * outcomes.sum(axis=0) / outcomes.sum())
    weights = shrinkage[:, None] * weights * min(outcomes.shape[1] / 4, 1) + 1 - shrinkage[:, None]
    informative, vague = 0.3**2 + 0.2**2 * np.eye(rows), 1.2**2 + 0.7**2 * np.eye(rows)
    covariance = shrinkage.min() * informative + (1 - shrinkage.min()) * vague
    return weights, max(-6, -np.log(10 + sizes.mean())), covariance


def compute_log_prior(logits, logit_theta, weights, level, covariance):
    """Return the log density of logits against the last outcome."""
    deviations = logit_theta - level
    normal = ((deviations @ np.linalg.inv(covariance)) * deviations).sum(axis=-1) / 2
    return (weights * special.log_softmax(logits, axis=-1)).sum(axis=(-1, -2)) - normal


def compute_cell_terms(tables, shapes):
    return special.gammaln(tables + shapes) - special.gammaln(tables + 1)


def sample(tables, rng, chains=24, sweeps=700):
    """Return draws by (draw, unit, group, outcome), starting from tables with the right margins."""
    groups, outcomes = tables.sum(axis=2), tables.sum(axis=1)
    (units, rows, columns), constants = tables.shape, build_prior(groups, outcomes)
    start = np.log(tables.sum(axis=0) + 1.0)
    tables = np.tile(tables, (chains, 1, 1, 1))
    logits, logit_theta = (
        np.tile(start - start[:, -1:], (chains, 1, 1)),
        np.full((chains, rows), -4.0),
    )

    def compute_shapes(logits, logit_theta):
        return special.softmax(logits, axis=-1) * np.exp(-logit_theta)[..., None]

    def compute_log_posterior(logits, logit_theta):
        shapes, size = compute_shapes(logits, logit_theta)[:, None], np.exp(-logit_theta)[:, None]
        cells = (special.gammaln(tables + shapes) - special.gammaln(shapes)).sum(axis=(1, 2, 3))
        return (
            cells
            - (special.gammaln(groups + size) - special.gammaln(size)).sum(axis=(1, 2))
            + compute_log_prior(logits, logit_theta, *constants)
        )

    draws = []
    for _ in range(sweeps):
        shapes = compute_shapes(logits, logit_theta)[:, None]
        for _ in range(4):  # move people round a rectangle of cells, which keeps both margins
            r, c = (
                rng.choice(rows, 2, replace=False)[:, None],
                rng.choice(columns, 2, replace=False),
            )
            old = tables[:, :, r, c]
            new = old + rng.choice([-2, -1, 1, 2], (chains, units, 1, 1)) * np.array(
                [[1, -1], [-1, 1]]
            )
            log_ratio = (
                compute_cell_terms(new.clip(0), shapes[:, :, r, c])
                - compute_cell_terms(old, shapes[:, :, r, c])
            ).sum(axis=(2, 3))
            accept = (new.min(axis=(2, 3)) >= 0) & (
                log_ratio > -rng.exponential(size=log_ratio.shape)
            )
            tables[:, :, r, c] = np.where(accept[..., None, None], new, old)
        log_density = compute_log_posterior(logits, logit_theta)
        for _ in range(4):
            step = rng.normal(size=logits.shape) / np.sqrt(tables.sum(axis=1) + 2) * 0.7
            proposal = (
                logits + step - step[..., -1:],
                logit_theta + rng.normal(0, 0.1, logit_theta.shape),
            )
            new_log_density = compute_log_posterior(*proposal)
            accept = new_log_density - log_density > -rng.exponential(size=chains)
            logits[accept], logit_theta[accept], log_density[accept] = (
                proposal[0][accept],
                proposal[1][accept],
                new_log_density[accept],
            )
        draws.append(tables.copy())
    return np.concatenate(draws[sweeps // 3 :: 5])
