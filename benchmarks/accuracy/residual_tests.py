"""Whether a failed test of the residuals means a worse answer, on the real tables with known truth.

The test is the report's: that of the outcome which its findings are about.
"""

import pandas as pd

from benchmarks.known_truth import load_tables, score_draws
from sm_ei.reporting.options import Labels, Options
from sm_ei.reporting.sections.checks import find_violations
from sm_ei.reporting.sections.voting.contest import Contest

rows = []
for case in load_tables():
    fit = case.build_model(case.kind).fit(rng=0)
    contest = Contest(fit, Options(0.05, Labels.from_argument(None), None, None, brief=False))
    failed = bool(find_violations(fit.for_outcome(contest.subject).diagnostics()))
    metrics = score_draws(case, fit.posterior.totals.counts[0])
    rows.append({"family": case.family, "failed": failed, "units": len(case.groups)} | metrics)
table = pd.DataFrame(rows)
summary = {"tables": ("error", "size"), "units": ("units", "median")}
summary |= {"error": ("error", "mean"), "covered": ("95%", "mean")}
for keys in (["family", "failed"], ["failed"]):
    print(table.groupby(keys).agg(**summary).round(1).to_string(), "\n")
