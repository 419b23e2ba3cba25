"""A long plain Metropolis run of King's posterior with one covariate, to check the sampler.

It uses nothing from sm_ei: the likelihood is written again from the paper, in King's own parameters.
The table has n, x and t, and the covariate in z if that is not x. No T may be 0 or 1, and the rest's
mean must lie in or near the square.

    python -m benchmarks.accuracy king_long_run $SM_EI_OUTSIDE_DATA/king/nj.csv [steps]

With a covariate, King's posterior can have several modes or long thin tails. The sampler's checks
cannot detect a mode that it never reached, and it can understate the standard errors.
"""

import sys

import numpy as np
import pandas as pd
from scipy import interpolate, special, stats

data = pd.read_csv(sys.argv[1]).query("x < 1")
n, x, t = (data[name].to_numpy(float) for name in "nxt")
z = stats.zscore(data.get("z", data["x"]).to_numpy(float))
x = x.clip(1e-9)
LOW, HIGH = np.maximum(0, (t - 1 + x) / x), np.minimum(1, t / x)
# log R is smooth in the covariate, so for many values it is computed on a grid and interpolated.
GRID, GRID_WEIGHTS = np.unique(z, return_counts=True)
if len(GRID) > 200:
    GRID = np.linspace(z.min(), z.max(), 32)
    GRID_WEIGHTS = interpolate.CubicSpline(GRID, np.eye(32))(z).sum(axis=0)
NODES, WEIGHTS = special.roots_hermitenorm(8)


def log_between(lower, upper):
    flip = lower + upper > 0
    lower, upper = np.where(flip, -upper, lower), np.where(flip, -lower, upper)
    top = special.log_ndtr(upper)
    return top + np.log(-np.expm1(special.log_ndtr(lower) - top))


def condition_on_t(p):
    """T's log density before truncation, and the mean and sd of b given T."""
    mb, mw, sb, sw, rho = (
        p[:, :1] + p[:, 5:6] * z,
        p[:, 1:2] + p[:, 6:] * z,
        *np.exp(p[:, 2:4].T)[..., None],
        np.tanh(p[:, 4:5]),
    )
    variance = (sb * x) ** 2 + (sw * (1 - x)) ** 2 + 2 * rho * sb * sw * x * (1 - x)
    omega, error = sb**2 * x + rho * sb * sw * (1 - x), t - mb * x - mw * (1 - x)
    log_density = -(np.log(2 * np.pi * variance) + error**2 / variance) / 2
    return log_density, mb + omega * error / variance, np.sqrt(sb**2 - omega**2 / variance)


def log_posterior(p):
    """Of (μb, μw, log σb, log σw, atanh ρ, αb, αw), with α per standard deviation of X."""
    log_density, mean, sd = condition_on_t(p)
    along = (log_density + log_between((LOW - mean) / sd, (HIGH - mean) / sd)).sum(axis=1)
    q = p[:, :, None, None]
    mb, mw = q[:, 0] + q[:, 5] * GRID[:, None], q[:, 1] + q[:, 6] * GRID[:, None]
    sb, sw, rho = np.exp(q[:, 2]), np.exp(q[:, 3]), np.tanh(q[:, 4])
    # R is P(0 < b < 1) times the mean of P(0 < w < 1 | b), over b's quantiles at Hermite's nodes.
    sign = np.where(mb < 0.5, -1, 1)  # reflects b's interval into the lower tail
    ends = np.sort([-sign * mb / sb, sign * (1 - mb) / sb], axis=0)
    bottom, top = special.log_ndtr(ends)
    below = np.exp(bottom - top)
    u = sign * special.ndtri_exp(top + np.log(below + (1 - below) * special.ndtr(NODES)))
    centre, spread = mw + rho * sw * u, sw * np.sqrt(1 - rho**2)
    terms = np.exp(log_between(-centre / spread, (1 - centre) / spread)) * WEIGHTS / WEIGHTS.sum()
    inner = terms.sum(axis=2)
    is_accurate = terms[..., 0] + terms[..., -1] < 0.1 * inner  # or else the rule's ends decide it
    mass = np.where(is_accurate, (top + np.log1p(-below))[..., 0] + np.log(inner), np.nan)
    outside_distance = p[:, :2] - np.clip(p[:, :2], 0, 1)
    prior = (p[:, 2:4] - 2 * np.exp(2 * p[:, 2:4]) - outside_distance**2).sum(axis=1) - 2 * p[
        :, 4
    ] ** 2
    total = along - mass @ GRID_WEIGHTS + prior - ((p[:, 5:] / 0.15) ** 2).sum(axis=1) / 2
    return np.where(np.isfinite(total) & (p[:, 2:4] > -9).all(axis=1), total, -np.inf)


rng, chains, steps, rates = np.random.default_rng(0), 64, int([*sys.argv, 40_000][2]), []
goodman = np.polyval(np.polyfit(x, t, 1), [1, 0]).clip(0.1, 0.9)
state = np.array([*goodman, -2.5, -2.4, 0, 0, 0]) + 0.01 * rng.normal(size=(chains, 7))
with np.errstate(all="ignore"):
    log_density_values = log_posterior(state)
    history = state.copy()
    for step in range(steps):
        # Differential evolution on past states (ter Braak and Vrugt 2008).
        first, second = history[rng.integers(len(history) // 2, len(history), (2, chains))]
        proposal = state + 0.15 * rng.lognormal(0, 1, (chains, 1)) * (first - second)
        new = log_posterior(proposal)
        accept = new - log_density_values > -rng.standard_exponential(chains)
        state[accept], log_density_values[accept] = proposal[accept], new[accept]
        if step % 20 == 0:
            history = np.vstack([history, state])
            _, mean, sd = condition_on_t(state)
            b = stats.truncnorm.rvs(
                (LOW - mean) / sd, (HIGH - mean) / sd, mean, sd, random_state=rng
            )
            rates.append(b @ (n * x) / (n @ x))
for part in np.array_split(np.array(rates), 4)[1:]:
    limits = np.quantile(part, [0.025, 0.975]).round(4)
    print(f"The group's rate: mean {part.mean():.4f}, sd {part.std():.4f}, 95% within {limits}")
late = history[len(history) // 4 :]
print("Parameters: means", late.mean(axis=0).round(3), "sds", late.std(axis=0).round(3))
