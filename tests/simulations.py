"""Tables simulated from the regression models."""

import numpy as np
import pandas as pd
from scipy import special

import sm_ei


def draw_covariates(rng, units):
    return pd.DataFrame(
        {
            "n": np.ceil(rng.lognormal(9.5, 1.0, units)),
            "x": rng.normal(size=units),
            "z": rng.uniform(-1, 1, units),
        }
    )


def simulate_boxcox(rng, units=60, errors=None):
    """√y = √n (0.1 + 0.01 x + 0.01 z) + 0.7 e, where e is ``errors(table)`` or standard normal."""
    data = draw_covariates(rng, units)
    noise = rng.normal(size=units) if errors is None else errors(data)
    return data.assign(
        y=(np.sqrt(data["n"]) * (0.1 + 0.01 * data["x"] + 0.01 * data["z"]) + 0.7 * noise) ** 2
    )


def simulate_binomial(rng, kind, units=60, level=-4.5):
    """Beta-binomial counts with φ = 6, or ψ = 0.0005, or binomial ones."""
    data = draw_covariates(rng, units)
    rate = special.expit(level + 0.3 * data["x"] + 0.2 * data["z"])
    size = {"williams": 2000, "none": 1e12}.get(kind, (data["n"] - 1) / 5 - 1)
    return data.assign(
        y=rng.binomial(data["n"].astype(int), rng.beta(rate * size, (1 - rate) * size))
    )


def simulate_logit_counts(
    rng, units, sd=0.05, df=None, level=0.0, size=9.0, regions=1, between=0.3
):
    """Binomial counts whose logit is level + 0.8 x, a region's effect, and normal or t noise."""
    data = pd.DataFrame(
        {"n": np.ceil(rng.lognormal(size, 1.3, units)), "x": rng.normal(size=units)}
    )
    data["region"] = rng.integers(regions, size=units)
    effects = between * rng.normal(size=regions) * (regions > 1)
    data["logit"] = level + 0.8 * data["x"] + effects[data["region"]]
    noise = sd * (rng.standard_t(df, units) if df else rng.normal(size=units))
    return data.assign(y=rng.binomial(data["n"].astype(int), special.expit(data["logit"] + noise)))


def _fit_boxcox(rng, lmbda):
    return sm_ei.boxcox_ols("y ~ x + z", simulate_boxcox(rng), "n", lmbda).fit(
        rng=rng
    ), simulate_boxcox(rng)


def _fit_binomial(rng, kind, level=-4.5):
    data, new = (simulate_binomial(rng, kind, level=level) for _ in range(2))
    model = sm_ei.overdispersed_binomial("y ~ x + z", data, "n", kind, measure="counts")
    return model.fit(rng=rng), new


def _fit_king(rng):
    return sm_ei.ei("t ~ x", sm_ei.simulate_2x2(60, (0.85, 0.2), rng=rng).data, "n").fit(
        0, rng
    ), None


# Each gives a fit of 60 units from its own model, and as many new units.
NULL_FITS = {
    "fixed λ": lambda rng: _fit_boxcox(rng, 0.5),
    "estimated λ": lambda rng: _fit_boxcox(rng, None),
    "Pearson": lambda rng: _fit_binomial(rng, "pearson"),
    "Williams": lambda rng: _fit_binomial(rng, "williams"),
    "small counts": lambda rng: _fit_binomial(rng, "none", -9),
    "King": _fit_king,
}
