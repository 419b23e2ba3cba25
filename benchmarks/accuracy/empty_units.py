"""King's model on real outcomes that many units lack: the largest group against the rest.

The threshold at which ``smf.ei`` stops fitting King's model, a quarter of the units, was chosen on
these outcomes.
"""

import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import sm_ei
from benchmarks import known_truth


def score_outcome(case, outcome):
    total, votes = case.groups.sum(axis=1), case.outcomes[:, outcome]
    empty, group = np.mean(np.minimum(votes, total - votes) < 0.1), case.groups.sum(axis=0).argmax()
    if empty <= 0.05:
        return {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = sm_ei.EcologicalInference(votes, case.groups[:, group], total, measure="counts")
        fit = model.fit(rng=0)
    row, truth = fit.estimates().iloc[0], case.truth[group, outcome] / case.truth[group].sum()
    return {
        "empty": empty,
        "converged": fit.converged,
        "King's covers": row["ci_lower"] <= truth <= row["ci_upper"],
        "adjusted covers": row["adjusted_lower"] <= truth <= row["adjusted_upper"],
    }


cases = [
    case
    for k, case in enumerate(known_truth.load_tables())
    if len(case.groups) < 1500 and (case.family != "new_zealand" or k % 4 == 0)
]
rows = Parallel(-1)(
    delayed(score_outcome)(case, k) for case in cases for k in range(len(case.truth.T))
)
table = pd.DataFrame(filter(None, rows))
bands = table.groupby(pd.cut(table.pop("empty"), [0.05, 0.15, 0.25, 0.4, 1]), observed=True)
print((100 * bands.mean()).round().assign(outcomes=bands.size()).to_string())
