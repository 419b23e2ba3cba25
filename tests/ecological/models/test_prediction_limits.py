"""The limits that a large fit gives in closed form, against many simulated draws."""

import numpy as np
import pandas as pd
import pytest

import sm_ei

SIMULATION = sm_ei.simulate_rxc(900, rng=3)
COUNTIES = pd.Series(np.arange(900) // 150)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("covariates", "options"),
    [("", {}), (" | z", {}), ("", {"regions": "county"}), (" | z", {"model": "rosen"})],
)
def test_closed_form_limits_match_predictive_quantiles(covariates, options):
    data = SIMULATION.data.assign(county=COUNTIES)
    fit = sm_ei.ei(SIMULATION.formula + covariates, data, "n", **options).fit(rng=0)
    # Far out in a covariate the parameters' error is large, and the limits are simulated.
    new_data = data.iloc[::60].assign(z=[25.0, *data["z"].iloc[60::60]])
    predictive, rng = fit._build_predictive(new_data, None)[1], np.random.default_rng(0)
    is_valid = predictive.compute_closed_form_limits(slice(None), 0.1, rng)[1]
    assert is_valid[1:].mean() > 0.8 and is_valid[0] == (not covariates)

    means, shares = np.concatenate([predictive.draw(slice(None), rng) for _ in range(40)], axis=2)
    frame, is_closed_form = fit.get_prediction(new_data).summary_frame(0.1), np.repeat(is_valid, 3)
    for stem, draws, tolerance in (("ci", means, 0.06), ("obs_ci", shares, 0.02)):
        expected = np.quantile(draws, [0.05, 0.95], axis=1).T
        errors = np.abs(frame[[f"{stem}_lower", f"{stem}_upper"]].to_numpy() - expected)
        if stem == "obs_ci":  # rounding allows one person
            errors -= 1 / np.repeat(new_data["n"].to_numpy(), 3)[:, None]
        errors /= np.diff(expected)
        assert errors[is_closed_form].max() < tolerance and errors.max() < 0.08


def test_limits_are_exact_for_certain_share():
    x = np.random.default_rng(0).integers(20, 180, 2000)
    data = pd.DataFrame({"n": 200, "x": x, "t": np.random.default_rng(1).binomial(x, 0.6)})
    fit = sm_ei.ei("t ~ x", data, "n", zeros=[("rest", "t")], measure="counts").fit(rng=0)
    frame = fit.get_prediction(pd.DataFrame({"n": [200], "x": 0})).summary_frame()
    np.testing.assert_allclose(frame, np.repeat([[0], [1]], 5, axis=1), atol=1e-6)
