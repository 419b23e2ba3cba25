"""How often each test rejects a true model, and each interval holds the truth, by simulation.

The test of λ is asymptotic, so it rejects slightly too often with 60 units. Prediction intervals
for small counts overcover because counts are integers. The outlier test allows for heavy tails,
which 60 units cannot rule out, so it seldom flags normal errors.
"""

import sys

import numpy as np
import pandas as pd

from tests.simulations import NULL_FITS

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 400


def score_run(fit, new):
    rates = (fit.diagnostics(simulations=199)["pvalue"] <= 0.05).to_dict()
    rates["Outside the 90% envelope"] = fit.envelope(simulations=199)["outside"].mean()
    if hasattr(fit, "outlier_test"):
        frame = fit.get_prediction(new).summary_frame()
        rates["Outside the 95% prediction interval"] = (
            1 - new["y"].between(frame["obs_ci_lower"], frame["obs_ci_upper"]).mean()
        )
        rates["Any outlier found"] = fit.outlier_test()["outlier"].any()
    if hasattr(fit, "test_lmbda"):
        rates["True λ rejected"] = fit.test_lmbda(0.5).pvalue <= 0.05
    return rates


rng = np.random.default_rng(1)
names = sys.argv[2:] or NULL_FITS
table = {
    name: pd.DataFrame(score_run(*NULL_FITS[name](rng)) for _ in range(RUNS)).mean()
    for name in names
}
print((100 * pd.concat(table, axis=1)).round(1).to_string())
