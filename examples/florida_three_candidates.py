"""Imai and King's check of the Florida margin, with minor candidates kept apart from Bush."""

import statsmodels.formula.api as smf

import sm_ei

overseas = sm_ei.datasets.load_florida_overseas()
MODELS = [
    ("king", "gore ~ invalid", "rest"),
    ("rosen", "gore + bush + other ~ invalid", "bush"),
]
for model, formula, bush in MODELS:
    results = smf.ei(formula, overseas, total="ballots", model=model, kind="vote").fit(4000, rng=0)
    for label, posterior in ((model, results), ("adjusted", results.adjusted())):
        votes = posterior.draws(counts=True)["invalid"]
        margin = 537 - votes[bush] + votes["gore"]
        print(
            f"{formula:30} {label:9} margin {margin.mean():.0f} ({margin.quantile(0.025):.0f}, "
            f"{margin.quantile(0.975):.0f}); Gore wins {(margin < 0).mean():.1%} of draws"
        )
